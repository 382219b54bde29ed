package stats

import (
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

// Server implements statsv1.StatsServiceServer.
type Server struct {
	statsv1.UnimplementedStatsServiceServer
}
