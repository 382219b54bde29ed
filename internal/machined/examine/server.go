package examine

import (
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
)

// Server implements doctorv1.DoctorServiceServer.
type Server struct {
	doctorv1.UnimplementedDoctorServiceServer
}
