package inspect

import (
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// Server implements inspectv1.InspectServiceServer.
type Server struct {
	inspectv1.UnimplementedInspectServiceServer
}
