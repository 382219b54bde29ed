// Package dashboard is the live view of a cluster in a terminal.
//
// Each node has a goroutine that polls it, and one more follows the log on show.
// They write to the board and wake the loop that draws it, which never waits for
// a node. All text reaches the screen through area.line, which cleans it.
package dashboard
