// Package forward sends the node's logs to the receivers in its settings.
//
// Each receiver has a bounded queue and a goroutine, so one that is slow or dead
// holds up no service and no other receiver. It shows as a notice, never as a
// wait. Without receivers nothing runs.
package forward
