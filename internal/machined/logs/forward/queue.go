package forward

import (
	"context"
	"sync"
)

// queueLimit is how many bytes wait for one receiver.
const queueLimit = 1 << 20

// queue drops its oldest messages when it is full, since the latest say most about what went wrong.
type queue struct {
	// filled and drained wake the sender, and whoever waits for room.
	filled, drained chan struct{}

	mu       sync.Mutex
	messages [][]byte
	size     int
	dropped  int
}

func newQueue() *queue {
	return &queue{filled: make(chan struct{}, 1), drained: make(chan struct{}, 1)}
}

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (q *queue) put(message []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.messages, q.size = append(q.messages, message), q.size+cap(message)
	for q.size > queueLimit {
		q.shift()
		q.dropped++
	}
	wake(q.filled)
}

func (q *queue) shift() (message []byte) {
	message, q.messages[0] = q.messages[0], nil
	q.messages, q.size = q.messages[1:], q.size-cap(message)
	return message
}

// take returns the oldest message, or nil, and how many before it were dropped.
func (q *queue) take() (message []byte, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.messages) > 0 {
		message = q.shift()
	}
	dropped, q.dropped = q.dropped, 0
	wake(q.drained)
	return message, dropped
}

// awaitRoom is for a source that can wait. It leaves half the queue to those that cannot.
func (q *queue) awaitRoom(ctx context.Context) error {
	for ctx.Err() == nil {
		q.mu.Lock()
		size := q.size
		q.mu.Unlock()
		if size < queueLimit/2 {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-q.drained:
		}
	}
	return ctx.Err()
}
