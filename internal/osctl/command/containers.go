package command

import "github.com/spf13/cobra"

func containersCommands() []*cobra.Command { return nil }
