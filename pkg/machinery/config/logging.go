package config

import (
	"net"
	"slices"
	"strings"
)

// maxReceivers bounds the memory that their queues take on a node.
const maxReceivers = 4

// Logging says where a node sends its logs.
type Logging struct {
	// Forward lists up to four receivers, each of which gets its own copy. An empty list overrides the defaults.
	Forward []LogReceiver `json:"forward,omitzero"`
}

// LogReceiver is a server that takes log lines.
type LogReceiver struct {
	// URL is udp://HOST:PORT, tcp://HOST:PORT or tls://HOST:PORT. With tls, a public CA or one of extraCAs must vouch for the host.
	URL string `json:"url"`
	// Format is "syslog" for RFC 5424, which is the default, or "json" for one object on each line.
	Format LogFormat `json:"format,omitempty"`
	// Sources lists what is sent, from "services", "kernel" and "containers". The default is all three.
	Sources []LogSource `json:"sources,omitzero"`
}

// LogFormat is how a line is written for a receiver.
type LogFormat string

// The formats of forwarded logs.
const (
	LogSyslog LogFormat = "syslog"
	LogJSON   LogFormat = "json"
)

// LogSource is a group of logs.
type LogSource string

// The sources of logs.
const (
	LogServices   LogSource = "services"
	LogKernel     LogSource = "kernel"
	LogContainers LogSource = "containers"
)

// Endpoint splits the URL into its scheme and its HOST:PORT.
func (l LogReceiver) Endpoint() (scheme, address string) {
	scheme, address, _ = strings.Cut(l.URL, "://")
	return scheme, strings.TrimSuffix(address, "/")
}

// Takes reports whether the receiver gets the logs of a source.
func (l LogReceiver) Takes(source LogSource) bool {
	return len(l.Sources) == 0 || slices.Contains(l.Sources, source)
}

func (r *report) checkLogging(p path, l Logging) {
	p = p.to("forward")
	if len(l.Forward) > maxReceivers {
		r.value(p, "%s has %d receivers, and a node serves up to %d; have one of them pass the logs on", p, len(l.Forward), maxReceivers)
	}
	for i, receiver := range l.Forward {
		r.checkLogReceiver(p.item(i), receiver)
		if slices.ContainsFunc(l.Forward[:i], func(earlier LogReceiver) bool { return earlier.URL == receiver.URL }) {
			r.value(p.item(i).to("url"), "%s repeats an earlier receiver; list each once", p.item(i).to("url"))
		}
	}
}

func (r *report) checkLogReceiver(p path, l LogReceiver) {
	// The URL is never shown, as someone may have put a token in it.
	if problem := l.urlProblem(); problem != "" {
		r.value(p.to("url"), "%s %s; write one such as tcp://logs.example.com:514", p.to("url"), problem)
	}
	if !slices.Contains([]LogFormat{"", LogSyslog, LogJSON}, l.Format) {
		r.value(p.to("format"), "%s cannot be %s; use syslog or json", p.to("format"), quote(string(l.Format)))
	}
	p = p.to("sources")
	if l.Sources != nil && len(l.Sources) == 0 {
		r.value(p, "%s is empty; leave it out to send all logs, or remove the receiver", p)
	}
	for i, source := range l.Sources {
		if !slices.Contains([]LogSource{LogServices, LogKernel, LogContainers}, source) {
			r.value(p.item(i), "%s cannot be %s; use services, kernel or containers", p.item(i), quote(string(source)))
		}
	}
}

func (l LogReceiver) urlProblem() string {
	scheme, address := l.Endpoint()
	_, _, err := net.SplitHostPort(address)
	switch {
	case l.URL == "":
		return "is missing"
	case !slices.Contains([]string{"udp", "tcp", "tls"}, scheme):
		return "does not start with udp://, tcp:// or tls://"
	case strings.ContainsAny(address, "@/?#"):
		return "has more than a host and a port"
	case err != nil || hostPortProblem(address) != "":
		return "needs a valid host and port"
	}
	return ""
}
