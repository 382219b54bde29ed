package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// Row is one line of a table, and one object in JSON.
type Row interface{ cells() []string }

// Listing is one question to a node.
type Listing struct {
	// name is that of the list in JSON.
	name   string
	header []string
	fetch  func(ctx context.Context, api inspectv1.InspectServiceClient, node string) ([]Row, error)
}

// Fetch asks the node at the other end of conn.
func (l Listing) Fetch(ctx context.Context, conn grpc.ClientConnInterface, node string) ([]Row, error) {
	return l.fetch(ctx, inspectv1.NewInspectServiceClient(conn), node)
}

// PrintTable writes the rows under their header.
func (l Listing) PrintTable(w io.Writer, rows []Row) error {
	table := cli.NewTable(w, l.header...)
	for _, row := range rows {
		table.Row(row.cells()...)
	}
	return table.Flush()
}

// PrintJSON writes an object with the rows as its one list.
func (l Listing) PrintJSON(w io.Writer, rows []Row) error {
	return cli.PrintJSON(w, map[string][]Row{l.name: orEmpty(rows)})
}

// Receive hands over every message of a stream, given what opening it returned.
func Receive[T any](stream grpc.ServerStreamingClient[T], err error, each func(*T) error) error {
	for err == nil {
		var message *T
		if message, err = stream.Recv(); err == nil {
			err = each(message)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// orEmpty keeps null out of JSON.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }

func number[T uint32 | uint64](n T) string { return fmt.Sprint(n) }

func size(bytes uint64) string { return strings.ReplaceAll(humanize.IBytes(bytes), " ", "") }

// percent rounds up, so that only what is empty shows 0%.
func percent(used, free uint64) string {
	if used+free == 0 {
		return ""
	}
	return fmt.Sprintf("%d%%", (100*used+used+free-1)/(used+free))
}

// moment stays within the years that JSON takes, which a pod's file need not.
func moment(seconds int64) time.Time {
	const endOf9999 = 253402300799
	return time.Unix(min(max(seconds, 0), endOf9999), 0).UTC()
}

// Text makes what a node has stored safe for a terminal, and keeps its lines and tabs.
func Text(data []byte) string {
	columns := strings.Split(string(data), "\t")
	for i, column := range columns {
		columns[i] = cli.CleanLines(column)
	}
	return strings.Join(columns, "\t")
}
