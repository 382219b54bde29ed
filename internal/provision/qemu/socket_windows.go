package qemu

import (
	"net"
	"os"

	"github.com/keelson-os/keelson/internal/provision"
)

func socketPair() (net.Conn, *os.File, error) { return nil, nil, provision.CheckSystem() }
