package source

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

var (
	marker    = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	yamlFault = regexp.MustCompile(`line (\d+): (.*)`)
	kindLine  = regexp.MustCompile(`(?m)^kind *:`)
)

// passage is one YAML document.
type passage struct {
	// start is the line of its text, and first that of its content.
	start, first int
	text         string
}

// split leaves out the documents that hold only comments.
func split(text string) (passages []passage) {
	var body strings.Builder
	current, number := passage{start: 1}, 0
	end := func() {
		if current.text = body.String(); current.first > 0 {
			passages = append(passages, current)
		}
		body.Reset()
		current = passage{start: number}
	}
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		if number++; marker.MatchString(line) {
			end()
			line = "   " + line[3:]
		}
		if content := strings.TrimSpace(line); current.first == 0 && content != "" && content[0] != '#' && line[0] != '%' {
			current.first = number
		}
		body.WriteString(line)
	}
	end()
	return passages
}

// values reads the document as kubectl and Helm would. The line is that of the error.
func (p passage) values() (values []json.RawMessage, line int, err error) {
	if values, isJSON := jsonValues(p.text); isJSON {
		return values, 0, nil
	}
	data, err := yaml.YAMLToJSON([]byte(p.text))
	if err == nil {
		return []json.RawMessage{data}, 0, nil
	}
	line, message := p.first, "this is not valid YAML; check the indentation, the quotes and the colons"
	if found := yamlFault.FindStringSubmatch(err.Error()); found != nil {
		offset, _ := strconv.Atoi(found[1])
		line = p.start + offset - 1
	}
	switch {
	case strings.Contains(p.text, "{{"):
		message += ", and fill in any {{ }} templates first"
	case strings.Contains(p.text, "\n\t"):
		message += ", and indent with spaces, not tabs"
	case strings.Contains(p.text, "${keelson."):
		message += ", and put variables in quotes"
	}
	return nil, line, errors.New(message)
}

// jsonValues takes several in a row, as jq prints them.
func jsonValues(text string) (values []json.RawMessage, ok bool) {
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			return nil, false
		}
		values = append(values, value)
	}
	return values, len(values) > 0
}

// tree is a JSON object of any shape.
type tree = map[string]any

// decodeTree keeps numbers as they were written.
func decodeTree(data []byte) (t tree, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	ok = decoder.Decode(&t) == nil
	return t, ok
}
