package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelson-os/keelson/internal/osctl/command"
	"github.com/keelson-os/keelson/internal/osctl/local"
)

const referencePage = "../../docs/osctl-reference.md"

var update = flag.Bool("update", false, "write "+referencePage)

func TestTheReferenceIsCurrent(t *testing.T) {
	root := command.Root(local.Command())
	var page strings.Builder
	page.WriteString("# osctl reference\n\n`make generate` writes this page from the commands' help. [osctl](osctl.md) has the rules that they share.\n")
	describeFlags(&page, root.PersistentFlags())
	describe(&page, root)
	if *update {
		if err := os.WriteFile(referencePage, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(referencePage); err != nil || string(stored) != page.String() {
		t.Errorf("%s is not what the commands say; run: make generate", referencePage)
	}
}

func describe(page *strings.Builder, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Runnable() && !cmd.Hidden {
			fmt.Fprintf(page, "\n## %s\n\n```text\n%s %s\n\n%s\n", cmd.CommandPath(), parent.CommandPath(), cmd.Use, cmp.Or(cmd.Long, cmd.Short+"."))
			if cmd.Example != "" {
				fmt.Fprintf(page, "\n%s\n", cmd.Example)
			}
			page.WriteString("```\n")
			describeFlags(page, cmd.LocalNonPersistentFlags())
		}
		describe(page, cmd)
	}
}

func describeFlags(page *strings.Builder, flags *pflag.FlagSet) {
	if flags.HasAvailableFlags() {
		page.WriteString("\n| Flag | Meaning |\n|---|---|\n")
	}
	cell := strings.NewReplacer("|", `\|`, "\n", " ").Replace
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		placeholder, meaning := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + placeholder)
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		switch f.DefValue {
		case "", "0", "0s", "false", "[]":
		default:
			meaning += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(page, "| `%s` | %s |\n", cell(name), cell(meaning))
	})
}
