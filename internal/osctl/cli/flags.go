package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// AddClusterFile gives root, and every command under it, the -f flag.
func AddClusterFile(root *cobra.Command) {
	root.PersistentFlags().StringP("file", "f", "", "the cluster `FILE` (default $OSCTL_CLUSTER, then ./cluster.yaml)")
}

// ClusterFile returns the path of the cluster file. A folder stands for the
// cluster.yaml in it.
func ClusterFile(cmd *cobra.Command) string {
	path := cmp.Or(flagValue(cmd, "file"), os.Getenv("OSCTL_CLUSTER"), "cluster.yaml")
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return strings.TrimSuffix(path, "/") + "/cluster.yaml"
	}
	return path
}

// AddYes defines --yes, which Confirm reads.
func AddYes(cmd *cobra.Command) {
	cmd.Flags().BoolP("yes", "y", false, "do not ask before destroying data")
}

// Confirm shows what, a sentence that names what will go, and returns nil if
// the person agrees or has passed --yes.
func Confirm(cmd *cobra.Command, what string) error {
	if flagValue(cmd, "yes") == "true" {
		return nil
	}
	cmd.PrintErrf("%s\nGo on? [y/N] ", what)
	answer := make(chan string, 1)
	go func() {
		// A read that fails gives no "y", and so declines.
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-answer:
		if !term.IsTerminal(int(os.Stdin.Fd())) {
			cmd.PrintErrln()
		}
		if line == "y" || line == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
		cmd.PrintErrln()
	}
	return errors.New("not confirmed, so nothing was changed; answer y, or pass --yes")
}

// AddTimeout defines --timeout, which WithTimeout reads.
func AddTimeout(cmd *cobra.Command, def time.Duration) {
	cmd.Flags().Duration("timeout", def, "give up after this long; 0 never does")
}

// WithTimeout bounds the command's context by --timeout. The context's cause is fit to print.
func WithTimeout(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	limit, err := cmd.Flags().GetDuration("timeout")
	if err != nil || limit == 0 {
		return context.WithCancel(cmd.Context())
	}
	return context.WithTimeoutCause(cmd.Context(), limit, fmt.Errorf("timed out after %s", limit))
}

// AddOutput defines -o, which WantsJSON reads.
func AddOutput(cmd *cobra.Command) {
	cmd.Flags().VarP(NewChoice("text", "json"), "output", "o", "how to print the result")
}

// WantsJSON reports whether -o json was given.
func WantsJSON(cmd *cobra.Command) bool { return flagValue(cmd, "output") == "json" }

func flagValue(cmd *cobra.Command, name string) string {
	if flag := cmd.Flag(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}

// Choice is a flag that takes one of a few words.
type Choice struct {
	value   string
	allowed []string
}

// NewChoice returns a flag whose default is the first word.
func NewChoice(allowed ...string) *Choice { return &Choice{value: allowed[0], allowed: allowed} }

// String returns the chosen word.
func (c *Choice) String() string { return c.value }

// Type lists the words, for the help text.
func (c *Choice) Type() string { return strings.Join(c.allowed, "|") }

// Allowed returns the words.
func (c *Choice) Allowed() []string { return c.allowed }

// Set chooses a word.
func (c *Choice) Set(value string) error {
	for _, word := range c.allowed {
		if word == value {
			c.value = value
			return nil
		}
	}
	return fmt.Errorf("use %s", strings.Join(c.allowed, " or "))
}
