package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// The exit codes.
const (
	ExitOK      = 0
	ExitFailure = 1
	ExitUsage   = 2
)

type usageError struct{ error }

// Usagef returns an error in the command line, as opposed to a failure of the work.
func Usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// Args accepts the named arguments. A name in square brackets is optional.
func Args(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) > len(names) {
			return Usagef("unexpected argument %q", args[len(names)])
		}
		if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
			return Usagef("%s is missing", names[len(args)])
		}
		return nil
	}
}

// Execute runs the root command, prints its error, and returns the exit code.
func Execute(root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.InitDefaultCompletionCmd()
	// Whatever cobra rejects before a command's own code starts is wrong usage.
	started := false
	noteStart(root, &started)

	cmd, err := root.ExecuteC()
	if err == nil {
		return ExitOK
	}
	root.PrintErrln(CleanLines(err.Error()))
	if started && !errors.As(err, new(usageError)) {
		return ExitFailure
	}
	root.PrintErrf("See '%s --help'.\n", cmd.CommandPath())
	return ExitUsage
}

func noteStart(cmd *cobra.Command, started *bool) {
	if !cmd.Runnable() {
		// Left alone, cobra answers a mistyped subcommand with help and success.
		cmd.Args, cmd.RunE = cobra.ArbitraryArgs, runGroup
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		noteStart(sub, started)
	}
}

func runGroup(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	cmd.SuggestionsMinimumDistance = 2
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return Usagef("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return Usagef("unknown command %q", args[0])
}
