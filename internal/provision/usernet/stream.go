package usernet

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
)

// maxFrame is the most that QEMU sends in one frame.
const maxFrame = 68 << 10

// Carry passes frames between the port and a QEMU socket backend, which puts a
// 32-bit length before each. When either ends, it closes both and returns.
func (p *Port) Carry(conn net.Conn) {
	written := make(chan struct{})
	go func() {
		defer close(written)
		writeFrames(conn, p.queue)
		_ = conn.Close()
	}()
	for in := bufio.NewReaderSize(conn, maxFrame); ; {
		var size uint32
		if err := binary.Read(in, binary.BigEndian, &size); err != nil || size > maxFrame {
			break
		}
		frame := make([]byte, size)
		if _, err := io.ReadFull(in, frame); err != nil {
			break
		}
		p.Send(frame)
	}
	p.Detach()
	_ = conn.Close()
	<-written
}

func writeFrames(conn net.Conn, frames <-chan []byte) {
	out := bufio.NewWriterSize(conn, maxFrame)
	for frame := range frames {
		// The writer keeps its first error for Flush.
		_ = binary.Write(out, binary.BigEndian, uint32(len(frame)))
		_, _ = out.Write(frame)
		if len(frames) == 0 && out.Flush() != nil {
			return
		}
	}
}
