package containers

import (
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
)

// Server implements containersv1.ContainerServiceServer.
type Server struct {
	containersv1.UnimplementedContainerServiceServer
}
