package sandbox

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Run starts a sandbox, obeys the lines of in until they or ctx end, and then
// removes it. The start and each command get one line on out: "ok" or "error", and
// then fields, each after a tab.
//
//	(the start)      ok, the bootstrap servers, the console's URL, a directory for the test's files
//	kill ID          ends a node as kill -9 does
//	stop ID          ends it cleanly
//	start ID         starts it again, on its data and its ports
//	pending GROUP    ok alone if the group has committed all its input, or else with what is left
//
// An error's fields are the lines of its message. The libraries come with their own
// binary, so this may change between releases.
func Run(ctx context.Context, o Options, in io.Reader, out io.Writer) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	commands := make(chan string)
	go func() {
		defer cancel()
		for lines := bufio.NewScanner(in); lines.Scan(); {
			select {
			case commands <- lines.Text():
			case <-ctx.Done():
				return
			}
		}
	}()

	c := new(cluster)
	defer func() { err = errors.Join(err, c.close()) }()
	if err := c.open(ctx, o); err != nil {
		reply(out, nil, err)
		return nil
	}
	reply(out, []string{strings.Join(c.addresses(), ","), "http://" + c.nodes[0].console, c.dir}, nil)
	for {
		select {
		case command := <-commands:
			fields, err := c.obey(ctx, command)
			reply(out, fields, err)
		case <-ctx.Done():
			return nil
		}
	}
}

func (c *cluster) open(ctx context.Context, o Options) error {
	if err := o.check(); err != nil {
		return err
	}
	if err := c.lay(o); err != nil {
		return err
	}
	return c.start(ctx, c.nodes...)
}

func (c *cluster) obey(ctx context.Context, command string) ([]string, error) {
	verb, subject, _ := strings.Cut(command, " ")
	switch verb {
	case "pending":
		if err := c.checkProcessed(ctx, subject); err != nil {
			return []string{err.Error()}, nil
		}
		return nil, nil
	case "kill", "stop", "start":
	default:
		return nil, fmt.Errorf("%.40q is not a command; use the library that came with this binary", verb)
	}
	n, err := c.node(subject)
	switch {
	case err != nil:
	case verb == "kill":
		n.kill()
	case verb == "stop":
		err = n.stop(ctx)
	default:
		err = c.start(ctx, n)
	}
	return nil, err
}

func reply(out io.Writer, fields []string, err error) {
	outcome := "ok"
	if err != nil {
		outcome, fields = "error", strings.Split(err.Error(), "\n")
	}
	oneField := strings.NewReplacer("\t", " ", "\n", " ", "\r", " ")
	for _, field := range fields {
		outcome += "\t" + oneField.Replace(field)
	}
	fmt.Fprintln(out, outcome)
}
