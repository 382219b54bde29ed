package local

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/supervisor"
)

func ntpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ntp on|off",
		Short: "Have the gateway answer NTP, or keep silent",
		Args:  cli.Args("on|off"),
		RunE: func(cmd *cobra.Command, args []string) error {
			op, ok := map[string]supervisor.Op{"on": supervisor.OpNTPOn, "off": supervisor.OpNTPOff}[args[0]]
			if !ok {
				return cli.Usagef("unknown action %q; use on or off", args[0])
			}
			c, err := find(cmd)
			if err != nil {
				return err
			}
			return c.do(cmd.Context(), supervisor.Request{Op: op})
		},
	}
}

// parseRTC returns the zero time for "now", which leaves a machine the host's.
func parseRTC(text string) (time.Time, error) {
	if text == "now" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, text); err == nil && t.Unix() >= 0 && t.Year() < 2100 {
			return t.UTC(), nil
		}
	}
	return time.Time{}, cli.Usagef(`--rtc %q is not a date from 1970 to 2099; write one like 1970-01-01 or 2030-06-01T12:00:00Z, or "now"`, text)
}

// addRTC puts the flag of power, if it was given, into r.
func addRTC(r *supervisor.Request, text string) error {
	if text == "" {
		return nil
	}
	if r.Op != supervisor.OpOn {
		return cli.Usagef(`a machine takes a new date only with "on"`)
	}
	t, err := parseRTC(text)
	r.RTC = &t
	return err
}

// planTime puts the flags of create into state, which has its machines.
func (o *createOptions) planTime(state *provision.State) (err error) {
	if state.Provider != provision.QEMU && (o.rtc != "" || o.noNTP) {
		return cli.Usagef("nodes in namespaces share the host's clock; for --rtc and --no-ntp, use --provider qemu")
	}
	state.NoNTP = o.noNTP
	for i := 0; i < len(state.Machines) && o.rtc != "" && err == nil; i++ {
		state.Machines[i].RTC, err = parseRTC(o.rtc)
	}
	return err
}
