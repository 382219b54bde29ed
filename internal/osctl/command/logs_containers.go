package command

import (
	"context"
	"errors"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

func containerLogReader(o logOptions, show func(logLine) error) func(context.Context, *client.Client) error {
	parts := append(strings.Split(o.name, "/"), "")
	request := &containersv1.ContainerLogsRequest{Namespace: parts[0], Pod: parts[1], Container: parts[2], Follow: o.follow, Tail: o.tail, Previous: o.previous}
	return func(ctx context.Context, c *client.Client) error {
		stream, err := containersv1.NewContainerServiceClient(c.Conn()).ContainerLogs(ctx, request)
		return receive(stream, err, func(m *containersv1.ContainerLogsResponse) error {
			for _, sent := range m.GetLines() {
				line := logLine{Text: strings.TrimSuffix(string(sent.GetText()), "\r"), Stream: "stdout"}
				if sent.GetStderr() {
					line.Stream = "stderr"
				}
				if sent.GetTime() != nil {
					line.Time, request.After = sent.GetTime().AsTime(), sent.GetTime()
				}
				if err := show(line); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

// podSearch lets a pod be asked of several nodes, though it lies on one.
type podSearch struct {
	nodes int

	mu sync.Mutex
	// misses are the answers of the nodes that lack the log.
	misses []string
}

// note returns err, unless that only says that the container is elsewhere.
func (s *podSearch) note(o logOptions, err error) error {
	if !o.ofContainer() || s.nodes == 1 || status.Code(err) != codes.NotFound {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.misses = append(s.misses, client.Message(err))
	return nil
}

// result is an error if no node has the log. A node that knows the pod has the more useful answer.
func (s *podSearch) result() error {
	if len(s.misses) < max(s.nodes, 1) {
		return nil
	}
	for _, miss := range s.misses {
		if !strings.Contains(miss, "no pod ") {
			return errors.New(miss)
		}
	}
	return errors.New(s.misses[0])
}
