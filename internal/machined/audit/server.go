package audit

import (
	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
)

// Server implements accessv1.AccessServiceServer.
type Server struct {
	accessv1.UnimplementedAccessServiceServer
}
