package audit

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

// harmless names the text fields that hold no secret. Any other is left out, a new one included.
var harmless = []protoreflect.Name{"container", "image", "link", "name", "namespace", "node", "path", "pod", "root_hash", "service", "version", "volumes"}

// Describe says what a request asks for. people are those whom the node trusts now.
func Describe(request proto.Message, people map[string]config.Person) (detail, command string) {
	words := fields(request.ProtoReflect())
	switch r := request.(type) {
	case *machinev1.ApplyConfigRequest:
		words = append(documents(r, people), words...)
	case *containersv1.DebugRequest:
		args := slices.Clone(r.GetStart().GetCommand())
		for i, arg := range args {
			args[i] = quoted(arg)
		}
		command = strings.Join(args, " ")
	}
	return strings.Join(words, " "), command
}

// fields lists what is set, in the order of the message's definition.
func fields(m protoreflect.Message) (words []string) {
	all := m.Descriptor().Fields()
	for i := range all.Len() {
		f := all.Get(i)
		switch value := m.Get(f); {
		case !m.Has(f), f.IsMap(), f.Kind() == protoreflect.BytesKind, f.IsList() && f.Kind() != protoreflect.StringKind:
		case f.Kind() == protoreflect.MessageKind:
			words = append(words, fields(value.Message())...)
		case f.Kind() == protoreflect.StringKind && !slices.Contains(harmless, f.Name()):
		default:
			words = append(words, string(f.Name())+"="+text(f, value))
		}
	}
	return words
}

func text(f protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if f.IsList() {
		items := make([]string, value.List().Len())
		for i := range items {
			items[i] = quoted(value.List().Get(i).String())
		}
		return strings.Join(items, ",")
	}
	if f.Kind() == protoreflect.EnumKind {
		if known := f.Enum().Values().ByNumber(value.Enum()); known != nil {
			name := string(known.Name())
			return strings.ToLower(name[strings.LastIndex(name, "_")+1:])
		}
	}
	return quoted(value.String())
}

// quoted keeps one value from passing for several.
func quoted(value string) string {
	if q := strconv.Quote(value); value == "" || q[1:len(q)-1] != value || strings.ContainsAny(value, " ,") {
		return q
	}
	return value
}

// documents goes by what they claim. Whether the node believed them is in the call's result.
func documents(r *machinev1.ApplyConfigRequest, people map[string]config.Person) (words []string) {
	trust, err := document.Peek[document.Trust](r.GetTrust())
	if len(r.GetTrust()) > 0 {
		words = append(words, fmt.Sprintf("trust=%d", trust.Generation))
	}
	if len(r.GetSecrets()) > 0 {
		secrets, _ := document.Peek[document.Secrets](r.GetSecrets())
		words = append(words, fmt.Sprintf("secrets=%d", secrets.Generation))
	}
	if len(r.GetSettings()) > 0 {
		settings, _ := document.Peek[document.Settings](r.GetSettings())
		words = append(words, fmt.Sprintf("settings=%d", settings.Generation))
	}
	if err != nil {
		return words
	}
	for _, name := range slices.Sorted(maps.Keys(people)) {
		if _, stays := trust.People[name]; !stays {
			words = append(words, "revoke="+quoted(name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(trust.People)) {
		if person := trust.People[name]; person != people[name] {
			words = append(words, "grant="+quoted(name+":"+string(person.Role)))
		}
	}
	return words
}
