package boot

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// keptLog is how much of the end of each log outlasts a failed boot.
	keptLog = 128 << 10
	// silence is how long machined may go without saying what it waits for.
	silence = 30 * time.Second
)

// overdue says why a trial has missed its deadline.
func overdue(limit time.Duration, waitsFile string, now time.Time) string {
	reason := fmt.Sprintf("it was not healthy within %s", limit)
	waits, readErr := os.ReadFile(waitsFile)
	info, statErr := os.Stat(waitsFile)
	switch {
	case readErr != nil || statErr != nil:
		return reason + ", and machined hung or never started"
	case now.Sub(info.ModTime()) > silence:
		return fmt.Sprintf("%s, and machined hung or kept exiting while waiting for %s", reason, waits)
	}
	return fmt.Sprintf("%s, and was waiting for %s", reason, waits)
}

// lastWords collects the logs that a reboot would lose. What cannot be read is left out.
func lastWords(console *consoles, reason, logDir string) map[string]string {
	logs := map[string]string{"init": withoutClaimCode(console.recent()) + "init: this image has failed: " + reason + "\n"}
	ring := make([]byte, keptLog)
	if n, err := unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, ring); err == nil {
		logs["kernel"] = string(ring[:n])
	}
	files, _ := filepath.Glob(filepath.Join(logDir, "*.log"))
	for _, file := range files {
		if data, err := os.ReadFile(file); err == nil {
			logs[strings.TrimSuffix(filepath.Base(file), ".log")] = string(data[max(0, len(data)-keptLog):])
		}
	}
	return logs
}

// withoutClaimCode keeps the code from those who may read logs but not the console.
func withoutClaimCode(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if !strings.Contains(line, "claim code:") {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
