package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace-io/millrace/internal/admin/action"
	"github.com/millrace-io/millrace/internal/admin/inspect"
	"github.com/millrace-io/millrace/internal/auth"
	"github.com/millrace-io/millrace/internal/config"
	"github.com/millrace-io/millrace/internal/wire/protocol"
)

const (
	defaultBootstrap = "127.0.0.1:9092"
	// completionTimeout keeps a shell responsive when the cluster is away.
	completionTimeout = 3 * time.Second
)

// clientFlags are shared by the commands that talk to a cluster.
type clientFlags struct {
	bootstrap, settingsFile string
	json                    bool
	timeout                 time.Duration
}

// session is one command's connection and output.
type session struct {
	printer
	// ctx ends at --timeout. Commands that stream use the cobra command's.
	ctx       context.Context
	cmd       *cobra.Command
	timeout   time.Duration
	options   []kgo.Opt
	client    *kgo.Client
	admin     *kadm.Client
	inspector *inspect.Inspector
	close     func()
}

// clientGroup returns a parent of client commands, with their flags.
func clientGroup(use, short string, commands ...func(*clientFlags) *cobra.Command) *cobra.Command {
	f, group := new(clientFlags), commandGroup(use, short)
	f.addTo(group)
	for _, command := range commands {
		group.AddCommand(command(f))
	}
	return group
}

func (f *clientFlags) addTo(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVarP(&f.bootstrap, "bootstrap-server", "b", "", "brokers to start from, as `host:port`,... (default "+defaultBootstrap+")")
	flags.StringVar(&f.settingsFile, "command-config", "", "a Kafka client's properties `file`, for TLS and SASL")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	flags.DurationVar(&f.timeout, "timeout", 30*time.Second, "how long to wait for the cluster")
	_ = cmd.MarkPersistentFlagFilename("command-config", "properties")
}

// run connects before it calls do.
func (f *clientFlags) run(do func(s *session, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := f.connect(cmd, f.timeout)
		if err != nil {
			return err
		}
		defer s.close()
		return s.explain(errors.Join(do(s, args), s.flush()))
	}
}

// complete offers names from the cluster for the first argument, or for every one.
func (f *clientFlags) complete(names func(*session) ([]string, error), several bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 && !several {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		s, err := f.connect(cmd, completionTimeout)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer s.close()
		all, _ := names(s)
		return slices.DeleteFunc(all, func(name string) bool {
			// Anyone may name a group, and some shells expand what they are offered.
			return !strings.HasPrefix(name, typed) || slices.Contains(args, name) || protocol.CheckTopicName(name) != nil
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func (f *clientFlags) connect(cmd *cobra.Command, timeout time.Duration) (*session, error) {
	if timeout <= 0 {
		return nil, fmt.Errorf("--timeout is %s; give a positive duration such as 30s", timeout)
	}
	s := &session{printer: newPrinter(cmd, f.json), cmd: cmd, timeout: timeout}
	settings, err := s.clientSettings(f.settingsFile)
	if err != nil {
		return nil, err
	}
	security, err := auth.NewClient(settings)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.settingsFile, err)
	}
	bootstrap := cmp.Or(f.bootstrap, settings["bootstrap.servers"], defaultBootstrap)
	s.options = []kgo.Opt{
		kgo.SeedBrokers(strings.Fields(strings.ReplaceAll(bootstrap, ",", " "))...),
		kgo.ClientID(cmp.Or(settings["client.id"], "millrace")),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.RetryTimeout(timeout), kgo.DisableClientMetrics(),
	}
	s.options = append(s.options, inspect.ClientOptions()...)
	if security.TLS != nil {
		s.options = append(s.options, kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			host, _, _ := net.SplitHostPort(address)
			return (&tls.Dialer{NetDialer: &net.Dialer{Timeout: timeout}, Config: security.TLSFor(host)}).DialContext(ctx, network, address)
		}))
	}
	if security.SASL != nil {
		s.options = append(s.options, kgo.SASL(security.SASL))
	}
	if s.client, err = kgo.NewClient(s.options...); err != nil {
		return nil, fmt.Errorf("cannot use %q as brokers (%w); give --bootstrap-server as host:port", bootstrap, err)
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
	s.ctx, s.admin, s.inspector = ctx, kadm.NewClient(s.client), inspect.OverClient(s.client)
	s.close = func() { cancel(); s.client.Close() }
	// One attempt, so that a wrong address fails at once instead of being retried.
	if err := s.client.Ping(ctx); err != nil {
		s.close()
		if errors.Is(err, kerr.SaslAuthenticationFailed) || errors.Is(err, kerr.UnsupportedSaslMechanism) {
			return nil, fmt.Errorf("%s refused the login (%w); check sasl.mechanism and sasl.jaas.config in %s", bootstrap, err, f.settingsFile)
		}
		return nil, fmt.Errorf("cannot talk to a broker at %s (%w); start one with `millrace serve`, name another with "+
			"--bootstrap-server, or give its TLS and SASL settings with --command-config", bootstrap, err)
	}
	return s, nil
}

// clientSettings reads a Kafka client's properties, if a file is named.
func (p printer) clientSettings(file string) (map[string]string, error) {
	if file == "" {
		return map[string]string{}, nil
	}
	settings, err := config.ReadProperties(file)
	unused := slices.DeleteFunc(slices.Sorted(maps.Keys(settings)), auth.IsClientSetting)
	if len(unused) > 0 {
		p.notice("%s has settings with no effect here: %s", file, strings.Join(unused, ", "))
	}
	for _, name := range unused {
		delete(settings, name)
	}
	return settings, err
}

func (s *session) cluster() action.Cluster {
	return action.Cluster{Admin: s.admin, Inspector: s.inspector, Options: s.options}
}

// explain adds a remedy to the errors that come without one.
func (s *session) explain(err error) error {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the cluster did not answer in time (%w); see `millrace cluster status`, or raise --timeout", err)
	case isDenied(err) && !strings.Contains(err.Error(), "ACL"):
		return fmt.Errorf("%w; add an ACL that allows it, or log in as another user with --command-config", err)
	default:
		return err
	}
}

func isDenied(err error) bool {
	return errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.GroupAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed)
}
