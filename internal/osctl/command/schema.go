package command

import "github.com/spf13/cobra"

func schemaCommands() []*cobra.Command { return nil }
