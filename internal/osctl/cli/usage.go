package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The exit codes.
const (
	ExitOK      = 0
	ExitFailure = 1
	ExitUsage   = 2
)

// ExitStatus is the exit code of another program, which osctl ends with and adds no words to.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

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
		// An unset shell variable must not stand for the current folder, or for everything.
		if i := slices.Index(args, ""); i >= 0 {
			return Usagef("%s is empty", strings.Trim(names[i], "[]"))
		}
		return nil
	}
}

// flagForms say what pflag's own types take.
var flagForms = map[string]string{
	"bool":        "true or false",
	"duration":    "a length of time with its unit, such as 90s or 10m",
	"int":         "a whole number",
	"int32":       "a whole number",
	"uint32":      "a whole number from 0 up",
	"uint64":      "a whole number from 0 up",
	"stringSlice": "values joined by commas, without quotes",
}

// flagError keeps the words of Go's parsers from people.
func flagError(_ *cobra.Command, err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	advice := invalid.Unwrap().Error()
	if form := flagForms[invalid.GetFlag().Value.Type()]; form != "" {
		advice = "give " + form
	}
	return Usagef("--%s cannot be %q; %s", invalid.GetFlag().Name, invalid.GetValue(), advice)
}

// checkFlags refuses values that parse, and would be misread.
func checkFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		switch value := flag.Value.String(); {
		case flag.Value.Type() == "string" && value == "" && flag.DefValue == "":
			// With the default in its place, -f "$UNSET" would reach another cluster.
			err = Usagef("--%s is empty; give it a value, or leave it out", flag.Name)
		case flag.Value.Type() == "duration" && strings.HasPrefix(value, "-"):
			err = Usagef("--%s cannot be negative", flag.Name)
		}
	})
	return err
}

// Execute runs the root command, prints its error, and returns the exit code.
func Execute(root *cobra.Command) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.InitDefaultCompletionCmd()
	root.SetFlagErrorFunc(flagError)
	// Whatever cobra rejects before a command's own code starts is wrong usage.
	started := false
	noteStart(root, &started)

	cmd, err := root.ExecuteC()
	if err == nil {
		return ExitOK
	}
	if status, ok := errors.AsType[ExitStatus](err); ok {
		return int(status)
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
			if err := checkFlags(cmd); err != nil {
				return err
			}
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
