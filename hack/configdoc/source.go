package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strconv"
	"strings"
)

// source is what reflection does not show of the config package.
type source struct {
	// comments are by "Type" and "Type.Field", without the name that they open with.
	comments map[string]string
	// choices are the constants of each type of text.
	choices map[string][]string
}

func readSource(dir string) (source, error) {
	s := source{comments: map[string]string{}, choices: map[string][]string{}}
	names, err := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
		if err != nil {
			return s, err
		}
		for _, decl := range file.Decls {
			if group, ok := decl.(*ast.GenDecl); ok {
				s.add(group)
			}
		}
	}
	return s, err
}

func (s source) add(group *ast.GenDecl) {
	for _, spec := range group.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			s.comments[spec.Name.Name] = sentence(spec.Name.Name, group.Doc)
			if structure, ok := spec.Type.(*ast.StructType); ok {
				for _, field := range structure.Fields.List {
					for _, name := range field.Names {
						s.comments[spec.Name.Name+"."+name.Name] = sentence(name.Name, field.Doc)
					}
				}
			}
		case *ast.ValueSpec:
			if typ, named := spec.Type.(*ast.Ident); named && group.Tok == token.CONST && len(spec.Values) == 1 {
				if literal, ok := spec.Values[0].(*ast.BasicLit); ok && literal.Kind == token.STRING {
					text, _ := strconv.Unquote(literal.Value) // The parser has read it.
					s.choices[typ.Name] = append(s.choices[typ.Name], text)
				}
			}
		}
	}
}

// sentence turns "MTU is from 1280" into "From 1280". It is empty for a comment that does not open with name.
func sentence(name string, comment *ast.CommentGroup) string {
	words := strings.Fields(comment.Text())
	if len(words) < 3 || words[0] != name {
		return ""
	}
	if words = words[1:]; words[0] == "is" || words[0] == "are" {
		words = words[1:]
	}
	// A word with more than letters in it is a value, to be typed as it is.
	if strings.Trim(strings.TrimRight(words[0], ",.:"), "abcdefghijklmnopqrstuvwxyz") == "" {
		words[0] = strings.ToUpper(words[0][:1]) + words[0][1:]
	}
	return strings.Join(words, " ")
}
