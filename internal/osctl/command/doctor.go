package command

import "github.com/spf13/cobra"

func doctorCommands() []*cobra.Command { return nil }
