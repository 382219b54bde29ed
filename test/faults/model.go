package faults

import (
	"fmt"
	"strings"

	"github.com/anishathalye/porcupine"
)

// model is one key's list. An operation is its own input and output.
var model = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		return step(state.(string), input.(Operation))
	},
	DescribeOperation: func(input, _ any) string {
		o := input.(Operation)
		return fmt.Sprintf("%s %s at length %d", o.Outcome, o.Token, length(o.List))
	},
	DescribeState: func(state any) string { return fmt.Sprint("length ", length(state.(string))) },
}

func step(list string, o Operation) (possible bool, next string) {
	switch o.Outcome {
	case Read:
		return o.List == list, list
	case Conflict:
		return o.List != list, list
	}
	return o.List == list, o.result()
}

func length(list string) int { return strings.Count(list, " ") }
