package config

import (
	"maps"
	"slices"
	"strings"
)

// KernelModule is a module to load.
type KernelModule struct {
	// Parameters are the module's own, as "name: value". A change loads the module again, which it must not be in use for.
	Parameters map[string]string `json:"parameters,omitempty"`
}

var (
	moduleName    = lazyRegexp(`^[A-Za-z0-9][-A-Za-z0-9_]{0,54}$`)
	parameterName = lazyRegexp(`^[A-Za-z0-9][-A-Za-z0-9_.]{0,127}$`)
)

func (r *report) checkKernelModules(p path, modules map[string]KernelModule) {
	spelt := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(modules)) {
		same := strings.ReplaceAll(name, "-", "_")
		if !moduleName().MatchString(name) {
			r.key(p.to(name), "%s is not a valid name in %s; write a module's name, such as nvme_tcp, with no folder and no .ko", quote(name), p)
		} else if other, repeated := spelt[same]; repeated {
			r.key(p.to(name), "%s and %s in %s are the same module; keep one of them", other, name, p)
		}
		spelt[same] = name
		checkEach(p.to(name, "parameters"), modules[name].Parameters, r.checkParameter)
	}
}

func (r *report) checkParameter(p path, name, value string) {
	if !parameterName().MatchString(name) {
		r.key(p.to(name), `%s is not a valid name in %s; write "name: value"`, quote(name), p)
	}
	// The kernel has no way to escape a quotation mark.
	if value == "" || strings.Contains(value, `"`) || strings.ContainsFunc(value, isLineBreaking) {
		r.value(p.to(name), "%s needs a value of one line, with no quotation mark in it, but is %s", p.to(name), quote(value))
	}
}
