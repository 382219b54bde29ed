package dashboard

import (
	"fmt"

	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

// etcdWitness picks the node whose word on etcd is best: one in the quorum, if there is any.
func etcdWitness(all []outlook) (witness outlook, found bool) {
	for _, o := range all {
		cluster := o.sample.GetEtcd()
		if cluster.GetHealthy() {
			return o, true
		}
		if cluster != nil && !found {
			witness, found = o, true
		}
	}
	return witness, found
}

func etcdSummary(all []outlook) span {
	witness, found := etcdWitness(all)
	cluster := witness.sample.GetEtcd()
	switch {
	case !found:
		return span{}
	case !cluster.GetHealthy():
		return span{"etcd: no quorum in sight", bad}
	case cluster.GetCorrupt():
		return span{"etcd: the members' data differ", bad}
	case cluster.GetFull():
		return span{"etcd: full, and takes no writes", bad}
	}
	voters, healthy, style := 0, 0, good
	for _, m := range cluster.GetMembers() {
		if m.GetLearner() {
			continue
		}
		if voters++; m.GetHealthy() {
			healthy++
		} else {
			style = uneasy
		}
	}
	return span{fmt.Sprintf("etcd: %d of %s healthy", healthy, count(voters, "voter")), style}
}

func memberRows(cluster *statsv1.Etcd) (rows [][]span) {
	if cluster == nil {
		return nil
	}
	for _, m := range cluster.GetMembers() {
		role := "voter"
		if m.GetLearner() {
			role = "learner"
		} else if m.GetLeader() {
			role = "leader"
		}
		rows = append(rows, []span{{left(m.GetName(), 18) + " " + left(role, 8), plain}, memberHealth(cluster, m)})
	}
	database := span{"its member does not answer", bad}
	if used, quota := cluster.GetDatabaseBytes(), cluster.GetQuotaBytes(); used > 0 {
		database = span{fmt.Sprintf("database %s of %s, revision %d", size(used), size(quota), cluster.GetRevision()), fullStyle(share(float64(used), float64(quota)))}
	}
	return append(rows, []span{database})
}

func memberHealth(cluster *statsv1.Etcd, m *statsv1.EtcdMember) span {
	switch {
	case m.GetLearner():
		return span{"catching up", uneasy}
	case !m.GetHealthy():
		return span{"unhealthy", bad}
	case !cluster.GetHealthy():
		// A node that has lost the quorum waits long for its last check of another.
		return note("unknown")
	}
	return span{"healthy", good}
}
