package config

import (
	"sort"
	"strconv"
	"strings"
)

// syntaxAdvice puts the YAML library's errors, which have no types, in plain words. The first match wins.
var syntaxAdvice = []struct{ problem, message string }{
	{"exceeded max depth", tooDeep},
	{"unknown anchor", `this line uses an alias (*name) with no anchor (&name) above it; define the anchor first, or quote a value that starts with "*"`},
	{"mapping values are not allowed", `this line has a ":" where no key can start; check its indentation and the line above, and quote a value that holds ": "`},
	{"could not find expected ':'", `this line is not "key: value"; add the colon and a space after it, or start a comment with "#"`},
	{"expected ',' or ']'", `a list is not closed, or lacks a comma; check its "[" and "]"`},
	{"expected ',' or '}'", `a map is not closed, or lacks a comma; check its "{" and "}"`},
	{"expected node content", "a value is missing; check the commas and brackets"},
	{"expected key", "this line does not line up with the keys above it, or has text after a closing quote or bracket; check its indentation"},
	{"expected '-' indicator", "this line does not line up with the list above it; check its indentation"},
	{"block sequence entries", `a "- " list cannot start here; put it on the next line, or write [a, b]`},
	{"unexpected end of stream", "a quotation is not closed; add the closing quote"},
	{"unexpected document indicator", "a quotation is not closed; add the closing quote"},
	{"escape", `a backslash in double quotes starts an escape that is not valid; double it, or use single quotes`},
	{"hexdecimal", `a backslash in double quotes starts an escape that is not valid; double it, or use single quotes`},
	{"cannot start any token", "a value starts with a character that YAML reserves, such as @, % or `; put it in quotes"},
	{"alphabetic or numeric", `"*" and "&" start an alias or an anchor, which needs a name; put the value in quotes`},
	{"document start", "there is text after the end of the document; remove it, or check the indentation and the brackets above"},
	{"incompatible YAML", `this "%YAML" line names a version that is not supported; remove the line`},
}

const noBreakAdvice = "this line has no-break spaces, as in text copied from a web page; use plain spaces"

var (
	libraryLine    = lazyRegexp(`line (\d+):`)
	conflictMarker = lazyRegexp(`(?m)^<{7}( |\r?$)`)
)

func syntaxFault(text string, err error) Fault {
	if at := conflictMarker().FindStringIndex(text); at != nil {
		return Fault{Line: strings.Count(text[:at[0]], "\n") + 1, Column: 1, Message: "a merge conflict starts here; resolve it and remove its markers"}
	}
	number := faultyLine(text, err)
	line := lineOf(text, number)
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
	fault := Fault{Line: number, Column: len(indent) + 1, Message: "this line is not valid YAML; check its indentation, quotes and brackets"}
	for _, advice := range syntaxAdvice {
		if strings.Contains(err.Error(), advice.problem) {
			fault.Message = advice.message
			break
		}
	}
	// Tabs are harmless inside brackets, and so in JSON.
	blamesTab := strings.Contains(err.Error(), "tab character") || strings.Contains(err.Error(), "cannot start any token")
	if tab := strings.IndexByte(indent, '\t'); tab >= 0 && blamesTab {
		fault.Column, fault.Message = tab+1, "this line is indented with a tab, which YAML does not allow; use spaces"
	}
	// The library stumbles over these on their own line, or on the next.
	for _, near := range []int{number, number - 1} {
		if message := foreignSyntax(lineOf(text, near)); message != "" {
			return Fault{Line: near, Column: 1, Message: message}
		}
	}
	return fault
}

// foreignSyntax names what came along when a line was copied from elsewhere.
func foreignSyntax(line string) string {
	content, _, _ := strings.Cut(strings.TrimLeft(line, " \t"), "#")
	switch {
	case strings.Contains(content, "\u00a0"):
		return noBreakAdvice
	case strings.HasPrefix(content, "```"):
		return "this is a Markdown fence; remove it and the closing one"
	case strings.HasPrefix(content, "//") || strings.HasPrefix(content, "/*"):
		return `comments start with "#"; change or remove this one`
	}
	return ""
}

func lineOf(text string, number int) string {
	for line := range strings.Lines(text) {
		if number--; number == 0 {
			return line
		}
	}
	return ""
}

// faultyLine finds the first line by which the text fails as the whole does.
// The library names the line where the enclosing block starts, or none.
func faultyLine(text string, err error) int {
	// The search parses the text about once for each doubling of its lines.
	const searchLimit = 256 << 10
	var ends []int
	end := 0
	for line := range strings.Lines(text) {
		end += len(line)
		ends = append(ends, end)
	}
	index := 0
	if len(text) <= searchLimit {
		index = sort.Search(len(ends)-1, func(i int) bool {
			_, partial := parseYAML(text[:ends[i]])
			return partial != nil && partial.Error() == err.Error()
		})
	} else if match := libraryLine().FindStringSubmatch(err.Error()); match != nil {
		if number, err := strconv.Atoi(match[1]); err == nil {
			index = max(min(number, len(ends))-1, 0)
		}
	}
	return index + 1
}
