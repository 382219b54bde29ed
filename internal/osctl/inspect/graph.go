package inspect

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// labelWidth keeps a long reason from stretching the drawing.
const labelWidth = 48

type controller struct {
	Node       string   `json:"node"`
	Name       string   `json:"name"`
	Inputs     []string `json:"inputs"`
	Outputs    []string `json:"outputs"`
	Blocked    bool     `json:"blocked"`
	WaitingFor []string `json:"waitingFor"`
}

func (c controller) cells() []string {
	state, flow := "ok", strings.TrimSpace(strings.Join(c.Inputs, ", ")+" -> "+strings.Join(c.Outputs, ", "))
	if c.Blocked {
		state, flow = "BLOCKED", flow+"; waiting for "+strings.Join(c.WaitingFor, "; and for ")
	}
	return []string{c.Node, c.Name, state, flow}
}

// Graph lists the controllers, or only those that are blocked. Causes come before their effects.
func Graph(onlyBlocked bool) Listing {
	return Listing{"controllers", []string{"NODE", "CONTROLLER", "STATE", "READS -> WRITES"},
		func(ctx context.Context, api inspectv1.InspectServiceClient, node string) (rows []Row, err error) {
			reply, err := api.Graph(ctx, &inspectv1.GraphRequest{})
			for _, c := range reply.GetControllers() {
				waits := []string{}
				for _, w := range c.GetWaits() {
					if w.GetFault() {
						w.Reason = "a config that it can carry out: " + w.GetReason()
					}
					waits = append(waits, w.GetReason())
				}
				if !onlyBlocked || len(waits) > 0 {
					rows = append(rows, controller{node, c.GetName(), orEmpty(c.GetInputs()), orEmpty(c.GetOutputs()), len(waits) > 0, waits})
				}
			}
			return rows, err
		}}
}

// PrintDOT draws the rows of Graph for Graphviz: controllers as boxes, and kinds as ovals between them.
func PrintDOT(w io.Writer, rows []Row) error {
	var dot strings.Builder
	dot.WriteString("digraph keelson {\n\trankdir=LR\n")
	for _, row := range rows {
		c := row.(controller)
		// Graphviz joins the subgraphs of one name.
		fmt.Fprintf(&dot, "\tsubgraph %s {\n\t\tlabel=%s\n", quote("cluster "+c.Node), quote(c.Node))
		c.draw(&dot)
		dot.WriteString("\t}\n")
	}
	_, err := io.WriteString(w, dot.String()+"}\n")
	return err
}

func (c controller) draw(dot io.Writer) {
	box, lines, color := quote(c.Node+" controller "+c.Name), []string{c.Name}, "lightgrey"
	for _, reason := range c.WaitingFor {
		lines, color = append(lines, wrap("BLOCKED: waiting for "+reason)...), "salmon"
	}
	statement := func(format string, args ...any) { _, _ = fmt.Fprintf(dot, "\t\t"+format+"\n", args...) }
	statement("%s [label=%s, shape=box, style=filled, fillcolor=%s]", box, quote(lines...), color)
	for i, kind := range slices.Concat(c.Inputs, c.Outputs) {
		oval := quote(c.Node + " kind " + kind)
		statement("%s [label=%s]", oval, quote(kind))
		if i < len(c.Inputs) {
			statement("%s -> %s", oval, box)
		} else {
			statement("%s -> %s", box, oval)
		}
	}
}

func wrap(text string) []string {
	lines := []string{""}
	for word := range strings.FieldsSeq(text) {
		if last := &lines[len(lines)-1]; len(*last)+len(word) < labelWidth {
			*last = strings.TrimSpace(*last + " " + word)
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)

// quote makes one string of DOT, which no text from a node can end early.
func quote(lines ...string) string {
	var escaped []string
	for _, line := range lines {
		escaped = append(escaped, dotEscapes.Replace(cli.Clean(line)))
	}
	return `"` + strings.Join(escaped, `\n`) + `"`
}
