package api

import (
	"google.golang.org/grpc"

	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

// Others are the services that share nothing with Machine but its port and its guard.
type Others struct {
	Access     accessv1.AccessServiceServer
	Containers containersv1.ContainerServiceServer
	Doctor     doctorv1.DoctorServiceServer
	Inspect    inspectv1.InspectServiceServer
	Stats      statsv1.StatsServiceServer
}

func (o Others) register(server *grpc.Server) {
	accessv1.RegisterAccessServiceServer(server, o.Access)
	containersv1.RegisterContainerServiceServer(server, o.Containers)
	doctorv1.RegisterDoctorServiceServer(server, o.Doctor)
	inspectv1.RegisterInspectServiceServer(server, o.Inspect)
	statsv1.RegisterStatsServiceServer(server, o.Stats)
}
