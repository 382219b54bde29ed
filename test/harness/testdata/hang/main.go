// Command hang stands in for a machined that is stuck: it does nothing, and ignores SIGTERM.
package main

import (
	"fmt"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	signal.Ignore(syscall.SIGTERM)
	fmt.Println("this machined hangs")
	for {
		time.Sleep(time.Hour)
	}
}
