package forward

import (
	"context"
	"time"

	"github.com/keelson-os/keelson/internal/machined/logs/podlog"
)

const containerPoll = time.Second

// containerTail queues the lines that containers write from its start on. Their
// files are its buffer, so it waits for a slow receiver, and drops nothing itself.
type containerTail struct {
	root    string
	to      *sender
	readers map[string]*podlog.Reader
}

// newContainerTail passes over what the containers have written so far.
func newContainerTail(root string, to *sender) *containerTail {
	c := &containerTail{root: root, to: to, readers: map[string]*podlog.Reader{}}
	for _, run := range podlog.Runs(root, podlog.Name{}) {
		c.readers[run.Path] = run.Open(true)
	}
	return c
}

func (c *containerTail) run(ctx context.Context) {
	for ctx.Err() == nil {
		c.pass(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(containerPoll):
		}
	}
	// At a shutdown, the last lines are those that say how the pods ended.
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), containerPoll)
	defer cancel()
	c.pass(last)
	for _, reader := range c.readers {
		reader.Close()
	}
}

func (c *containerTail) pass(ctx context.Context) {
	present := map[string]bool{}
	for _, run := range podlog.Runs(c.root, podlog.Name{}) {
		if present[run.Path] = true; c.readers[run.Path] == nil {
			c.readers[run.Path] = run.Open(false)
		}
	}
	for path, reader := range c.readers {
		// A file that cannot be opened now is tried again in the next pass.
		_ = reader.Read(func(line podlog.Line) error {
			c.to.queue.put(c.to.encode(containerEntry(reader.Name, line)))
			return c.to.queue.awaitRoom(ctx)
		})
		if !present[path] {
			reader.Close()
			delete(c.readers, path)
		}
	}
}
