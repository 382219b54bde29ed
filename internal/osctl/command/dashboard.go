package command

import "github.com/spf13/cobra"

func dashboardCommands() []*cobra.Command { return nil }
