package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// schema is the part of JSON Schema that we use. Draft 7 is the newest that all editors read.
type schema struct {
	Draft       string          `json:"$schema,omitempty"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	Ref         string          `json:"$ref,omitempty"`
	AllOf       []*schema       `json:"allOf,omitempty"`
	Type        []string        `json:"type,omitempty"`
	Enum        []*string       `json:"enum,omitempty"`
	Pattern     string          `json:"pattern,omitempty"`
	Default     json.RawMessage `json:"default,omitempty"`
	Items       *schema         `json:"items,omitempty"`
	Required    []string        `json:"required,omitempty"`

	Properties map[string]*schema `json:"properties,omitempty"`
	Patterns   map[string]*schema `json:"patternProperties,omitempty"`
	// Others is false, or a *schema.
	Others      any                `json:"additionalProperties,omitempty"`
	Definitions map[string]*schema `json:"definitions,omitempty"`
}

func writeSchema(objects []*object, upstream table) (string, error) {
	top := objectSchema(objects[0])
	top.Draft, top.Title, top.Type = "http://json-schema.org/draft-07/schema#", "Keelson cluster file", []string{"object"}
	top.Description = "Written by: make generate. osctl validate checks more than a schema can."
	top.Patterns = map[string]*schema{"^x-": {Description: "Ignored; a place for YAML anchors."}}
	for _, header := range []string{"apiVersion", "kind"} {
		p := top.Properties[header]
		p.Type, p.Enum = nil, []*string{new(strings.Trim(string(p.Default), `"`)), nil}
	}
	top.Definitions = map[string]*schema{}
	for _, o := range objects[1:] {
		top.Definitions[o.name] = objectSchema(o)
	}
	for name, fields := range upstream {
		s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, Others: config.Lenient(name)}
		for field, typ := range fields {
			s.Properties[field] = upstreamSchema(typ)
		}
		top.Definitions[name] = s
	}
	return layOut(top)
}

func objectSchema(o *object) *schema {
	s := &schema{Type: []string{"object", "null"}, Properties: map[string]*schema{}, Others: false}
	for _, f := range o.fields {
		// A key with no value is as if left out.
		p := shapeSchema(f.shape, !f.required && f.name != "roles")
		if p.Ref != "" {
			// Draft 7 ignores what stands beside a reference.
			p = &schema{AllOf: []*schema{p}}
		}
		p.Description, p.Default = f.meaning, f.preset
		if s.Properties[f.name] = p; f.required {
			s.Required = append(s.Required, f.name)
		}
	}
	return s
}

func shapeSchema(of shape, mayBeEmpty bool) *schema {
	s := &schema{}
	switch {
	case of.object != nil:
		return reference(of.object.name)
	case of.upstream != "":
		return upstreamSchema(of.upstream)
	case of.choices != nil:
		for _, choice := range of.choices {
			s.Enum = append(s.Enum, new(choice))
		}
		if mayBeEmpty {
			s.Enum = append(s.Enum, nil)
		}
		return s
	case of.list != nil:
		s.Type, s.Items = []string{"array"}, shapeSchema(*of.list, false)
	case of.byName != nil:
		s.Type, s.Others = []string{"object"}, shapeSchema(*of.byName, true)
	default:
		s.Type, s.Pattern = slices.Clone(of.scalar.types), of.scalar.pattern
	}
	if mayBeEmpty {
		s.Type = append(s.Type, "null")
	}
	return s
}

func upstreamSchema(typ string) *schema {
	if element, ok := strings.CutPrefix(typ, "[]"); ok {
		return &schema{Type: []string{"array", "null"}, Items: upstreamSchema(element)}
	}
	if element, ok := strings.CutPrefix(typ, "map[]"); ok {
		return &schema{Type: []string{"object", "null"}, Others: upstreamSchema(element)}
	}
	switch {
	case typ == "any":
		return &schema{}
	case strings.Contains(typ, "."):
		return reference(typ)
	}
	return &schema{Type: []string{typ, "null"}}
}

func reference(name string) *schema { return &schema{Ref: "#/definitions/" + name} }

// layOut gives each property one line, so that a new field is one line of a diff.
func layOut(top *schema) (string, error) {
	var text strings.Builder
	var write func(s *schema, indent string) error
	write = func(s *schema, indent string) error {
		own := *s
		own.Properties, own.Definitions = nil, nil
		head, err := json.Marshal(own)
		text.Write(head[:max(len(head)-1, 0)])
		for _, group := range []struct {
			key     string
			members map[string]*schema
		}{{"properties", s.Properties}, {"definitions", s.Definitions}} {
			separator := `,"` + group.key + `":{`
			for _, name := range slices.Sorted(maps.Keys(group.members)) {
				text.WriteString(separator + "\n" + indent + `  "` + name + `": `)
				if separator = ","; err == nil {
					err = write(group.members[name], indent+"  ")
				}
			}
			if len(group.members) > 0 {
				text.WriteString("\n" + indent + "}")
			}
		}
		text.WriteString("}")
		return err
	}
	err := write(top, "")
	return text.String() + "\n", err
}
