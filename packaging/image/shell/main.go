// Shell is the sh, bash and sleep of the image for Testcontainers, by the name that it is
// called by. Being Go, it is built with the broker and needs no base image.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"
)

// stopPatience is how long a command may take to end, once it has been interrupted.
const stopPatience = 30 * time.Second

func main() {
	name, run := filepath.Base(os.Args[0]), shell
	if name == "sleep" {
		run = sleep
	}
	err := run(os.Args[1:])
	if status, ok := errors.AsType[interp.ExitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(2)
	}
}

func sleep(args []string) error {
	length, err := time.ParseDuration(strings.Join(args, " ") + "s")
	if err != nil {
		return errors.New("write sleep SECONDS")
	}
	time.Sleep(length)
	return nil
}

func shell(args []string) error {
	var script string
	switch {
	case len(args) > 1 && args[0] == "-c":
		script, args = args[1], args[min(3, len(args)):]
	case len(args) > 0 && !strings.HasPrefix(args[0], "-"):
		text, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		script, args = string(text), args[1:]
	default:
		return errors.New("this shell only runs scripts; write sh -c COMMAND or sh FILE")
	}
	program, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return err
	}
	runner, err := interp.New(
		interp.StdIO(os.Stdin, os.Stdout, os.Stderr), interp.Params(append([]string{"--"}, args...)...),
		interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc { return interp.DefaultExecHandler(stopPatience) }),
	)
	if err != nil {
		return err
	}
	// A stop reaches the broker through each shell in between, as an interrupt.
	ctx, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()
	return runner.Run(ctx, program)
}
