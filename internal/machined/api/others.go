package api

import (
	"google.golang.org/grpc"

	"github.com/keelson-os/keelson/internal/machined/audit"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

// Others are the services that share nothing with Machine but its port and its guard.
type Others struct {
	// Audit is written by the guard, and read through the access service.
	Audit *audit.Log

	Containers containersv1.ContainerServiceServer
	Doctor     doctorv1.DoctorServiceServer
	Inspect    inspectv1.InspectServiceServer
	Stats      statsv1.StatsServiceServer
}

func (o Others) register(server *grpc.Server) {
	containersv1.RegisterContainerServiceServer(server, o.Containers)
	doctorv1.RegisterDoctorServiceServer(server, o.Doctor)
	inspectv1.RegisterInspectServiceServer(server, o.Inspect)
	statsv1.RegisterStatsServiceServer(server, o.Stats)
}
