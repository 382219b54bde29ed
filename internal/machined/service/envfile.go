package service

import (
	"os"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

// variables returns those of the spec, and those of its EnvFile.
func variables(spec resources.Spec) ([]string, error) {
	if spec.EnvFile == "" {
		return spec.Env, nil
	}
	data, err := os.ReadFile(spec.EnvFile)
	return slices.Concat(spec.Env, strings.FieldsFunc(string(data), func(char rune) bool { return char == '\n' })), err
}
