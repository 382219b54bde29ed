package command

import "github.com/spf13/cobra"

func accessCommands() []*cobra.Command { return nil }
