package command

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

var services = []string{"addons", "apiserver", "containerd", "controller-manager", "deploy", "etcd", "flannel", "kubelet", "machined", "proxy", "scheduler"}

// addCompletions goes by the words in each command's usage, so a new command gets its own.
// Completing reads only the cluster file, and never waits for a node.
func addCompletions(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if complete := flagCompletion(flag); complete != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // A command's own comes first.
		}
	})
	if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil && !cmd.HasSubCommands() {
		cmd.ValidArgsFunction = completeArgument
	}
	for _, sub := range cmd.Commands() {
		addCompletions(sub)
	}
}

func flagCompletion(flag *pflag.Flag) cobra.CompletionFunc {
	if choice, ok := flag.Value.(*cli.Choice); ok {
		return cobra.FixedCompletions(choice.Allowed(), cobra.ShellCompDirectiveNoFileComp)
	}
	switch placeholder, _ := pflag.UnquoteUsage(flag); {
	case flag.Name == "nodes", placeholder == "NODE":
		return completeNodes
	case flag.Name == "at", flag.Name == "claim":
		return completeAssignment
	}
	return nil
}

func completeArgument(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	words := strings.Fields(cmd.Use)[1:]
	if len(args) >= len(words) {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	switch word := strings.Trim(words[len(args)], "[]"); {
	case (word == "NODE" || word == "NODE,...") && cmd.Name() != "add":
		return completeNodes(cmd, args, typed)
	case word == "SERVICE" && cmd.Name() == "logs":
		return append(slices.Clone(services), "debug", "init", "kernel", "kube-audit"), cobra.ShellCompDirectiveNoFileComp
	case word == "SERVICE":
		return services, cobra.ShellCompDirectiveNoFileComp
	case word == strings.ToLower(word):
		return strings.Split(word, "|"), cobra.ShellCompDirectiveNoFileComp
	}
	return nil, cobra.ShellCompDirectiveDefault
}

// completeNodes completes the last name of a list with commas.
func completeNodes(cmd *cobra.Command, _ []string, typed string) (found []string, _ cobra.ShellCompDirective) {
	p, err := openProject(cmd)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	before := typed[:strings.LastIndex(typed, ",")+1]
	for _, name := range p.Names() {
		if strings.HasPrefix(before+name, typed) && !slices.Contains(strings.Split(before, ","), name) {
			found = append(found, before+name)
		}
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

func completeAssignment(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	found, directive := completeNodes(cmd, args, typed)
	for i := range found {
		found[i] += "="
	}
	return found, directive | cobra.ShellCompDirectiveNoSpace
}
