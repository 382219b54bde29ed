package sample

import "testing"

func TestOnlyNewFieldsAreAllowedFor(t *testing.T) {
	const stored = `{"a": 1, "list": [{"b": "x"}]}`
	for opened, want := range map[string]bool{
		`{"list":[{"b":"x","new":0}],"a":1,"new":""}`: true,
		`{"list":[{"b":"x"}]}`:                        false,
		`{"a":2,"list":[{"b":"x"}]}`:                  false,
		`{"a":1,"list":[{"renamed":"x"}]}`:            false,
		`{"a":1,"list":null}`:                         false,
		`null`:                                        false,
	} {
		if holds([]byte(opened), []byte(stored)) != want {
			t.Errorf("%s holds the sample: want %v", opened, want)
		}
	}
}
