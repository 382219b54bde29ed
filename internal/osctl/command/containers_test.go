package command

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
)

func TestContainersAndTheirLogsAreShownAsText(t *testing.T) {
	const hostile = "\x1b]0;title\a\x1b[2J\u009b1m\x9b\u202e\r\nplain"
	for _, format := range []string{"text", "json"} {
		var out strings.Builder
		cmd := &cobra.Command{}
		cli.AddOutput(cmd)
		cmd.SetOut(&out)
		row := podContainerOf("w1", &containersv1.Container{Id: hostile, Namespace: hostile, Pod: hostile, Name: hostile, Image: hostile, State: "exited", Reason: hostile})
		for _, err := range []error{cmd.Flags().Set("output", format), printContainers(cmd, []podContainer{row}), logOptions{}.print(cmd, logLine{Text: hostile}, true)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		got := out.String()
		if strings.ContainsAny(got, "\x1b\a\r\u009b\u202e") || strings.Contains(got, "\x9b") || strings.Contains(got, "\nplain") || strings.Count(got, "plain") < 6 {
			t.Errorf("as %s: %q", format, got)
		}
	}
}
