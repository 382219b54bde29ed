package forward

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/keelson-os/keelson/internal/machined/logs/podlog"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// datagramText is the most text in one datagram. With the header it fits the 8 KiB that rsyslog takes by default.
const datagramText = 7 << 10

// entry is one line. Its JSON form is what receivers get.
type entry struct {
	Time   time.Time        `json:"time"`
	Node   string           `json:"node"`
	Source config.LogSource `json:"source"`
	// Log is the service's name, "kernel", or the container's name.
	Log       string `json:"log"`
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
	Stream    string `json:"stream,omitempty"`
	Level     string `json:"level"`
	Message   string `json:"message"`
}

func containerEntry(name podlog.Name, line podlog.Line) entry {
	e := entry{Time: line.Time, Source: config.LogContainers, Log: name.Container, Namespace: name.Namespace, Pod: name.Pod, Stream: "stdout", Message: string(line.Text)}
	if line.Stderr {
		e.Stream = "stderr"
	}
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	return e
}

// levelMark finds the level in the head of a line from klog, from slog or logrus, or in JSON.
var levelMark = regexp.MustCompile(`^([IWEF])\d{4} |\blevel"?[=:]"?([A-Za-z])`)

// severity returns syslog's number and name for the level that a line claims.
func severity(line string) (int, string) {
	if mark := levelMark.FindStringSubmatch(line[:min(len(line), 80)]); mark != nil {
		switch strings.ToUpper(mark[1] + mark[2]) {
		case "F", "P":
			return 2, "critical"
		case "E":
			return 3, "error"
		case "W":
			return 4, "warning"
		case "D", "T":
			return 7, "debug"
		}
	}
	return 6, "info"
}

// facilities are syslog's kern, user and daemon.
var facilities = map[config.LogSource]int{config.LogKernel: 0, config.LogContainers: 1, config.LogServices: 3}

// encode returns one datagram, or one frame of a stream.
func (e entry) encode(format config.LogFormat, datagram bool) []byte {
	if datagram && len(e.Message) > datagramText {
		e.Message = strings.ToValidUTF8(e.Message[:datagramText], "")
	}
	var number int
	number, e.Level = severity(e.Message)
	if e.Time = e.Time.UTC(); format == config.LogJSON {
		line, _ := json.Marshal(e) // Only a year beyond 9999 fails.
		return append(line, '\n')
	}
	process := ""
	if e.Pod != "" {
		process = e.Namespace + "/" + e.Pod
	}
	message := fmt.Appendf(nil, "<%d>1 %s %s %s %s %s - %s", facilities[e.Source]*8+number, e.Time.Format("2006-01-02T15:04:05.000000Z"),
		headerField(e.Node, 255), headerField(e.Log, 48), headerField(process, 128), headerField(e.Stream, 32), e.Message)
	if datagram {
		return message
	}
	// With its length in front, as RFC 5425 has it, no text can pass for the start of another message.
	return append(fmt.Appendf(nil, "%d ", len(message)), message...)
}

// headerField keeps to what RFC 5424 allows: printable ASCII of a bounded length, or a dash.
func headerField(text string, longest int) string {
	text = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	return cmp.Or(text[:min(len(text), longest)], "-")
}
