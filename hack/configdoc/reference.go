package main

import (
	"fmt"
	"regexp"
	"strings"
)

const referenceHead = "# Cluster file reference\n\n" +
	"`make generate` writes this page from the config types. [The cluster file](configuration.md) is the guide.\n" +
	"`NODE` stands for `nodes.NAME` and for `defaults`. A duration is written like `90s`, `1h30m` or `30d`.\n"

var (
	notInAnchor = regexp.MustCompile(`[^-a-z0-9 ]`)
	inCell      = strings.NewReplacer("|", `\|`, "*", `\*`, "<", `\<`).Replace
)

func writeReference(objects []*object) string {
	var page strings.Builder
	page.WriteString(referenceHead)
	for _, o := range objects {
		fmt.Fprintf(&page, "\n## %s\n\n| Field | Type | Meaning |\n|---|---|---|\n", heading(o))
		for _, f := range o.fields {
			meaning := inCell(f.meaning)
			if f.required {
				meaning = "Required. " + meaning
			} else if f.preset != nil {
				meaning += " The default is `" + strings.Trim(string(f.preset), `"`) + "`."
			}
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", f.name, inWords(f.shape), meaning)
		}
	}
	return page.String()
}

func heading(o *object) string {
	if o.place == "" {
		return "Top level"
	}
	return "`" + o.place + "`"
}

func inWords(s shape) string {
	switch {
	case s.object != nil:
		return fmt.Sprintf("[%s](#%s)", s.object.name, notInAnchor.ReplaceAllString(strings.ToLower(s.object.place), ""))
	case s.upstream != "":
		return "map"
	case s.choices != nil:
		return "`" + strings.Join(s.choices, "`, `") + "`"
	case s.list != nil:
		return "list of " + inWords(*s.list)
	case s.byName != nil:
		return "map of " + inWords(*s.byName)
	}
	return s.scalar.words
}
