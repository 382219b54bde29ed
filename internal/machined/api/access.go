package api

import (
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionv1alpha "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	accessv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/access/v1"
	clusterv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/cluster/v1"
	containersv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/containers/v1"
	doctorv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/doctor/v1"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	rolloutv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/rollout/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
	tunnelv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/tunnel/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

// audience is a set of kinds of caller.
type audience uint16

const (
	admins audience = 1 << iota
	signers
	operators
	readers
	// archivists have the role backup.
	archivists
	// claimants know a blank node's claim code.
	claimants
	// unlockers know a locked node's lock code, as does whoever has its disk.
	unlockers
	// visitors are nodes with a certificate of this cluster's files, whichever cluster they have joined.
	visitors
	// candidates are such nodes that have joined no other cluster.
	candidates
	// members are candidates whose identity is pinned under their name.
	members

	// viewers may see how a node is, but nothing that could hold a secret.
	viewers = admins | signers | operators | readers
	people  = viewers | archivists
	nodes   = visitors | candidates | members
)

// audienceOf lacks the roles of later releases, which therefore may do nothing.
var audienceOf = map[config.Access]audience{
	config.AccessAdmin:    admins,
	config.AccessSigner:   signers,
	config.AccessOperator: operators,
	config.AccessReader:   readers,
	config.AccessBackup:   archivists,
}

// access says who may make each call. One that is not listed is open to nobody.
var access = map[string]audience{
	machinev1.MachineService_Status_FullMethodName:      people | claimants | unlockers,
	machinev1.MachineService_GetConfig_FullMethodName:   viewers | claimants,
	machinev1.MachineService_ApplyConfig_FullMethodName: admins | signers | claimants,
	machinev1.MachineService_Get_FullMethodName:         viewers | claimants | unlockers,
	machinev1.MachineService_Logs_FullMethodName:        viewers | claimants | unlockers,
	machinev1.MachineService_ListImages_FullMethodName:  viewers,
	machinev1.MachineService_ListNodes_FullMethodName:   viewers,

	machinev1.MachineService_Reboot_FullMethodName:         admins | operators | claimants,
	machinev1.MachineService_Shutdown_FullMethodName:       admins | claimants,
	machinev1.MachineService_RestartService_FullMethodName: admins | operators,
	machinev1.MachineService_LoadImages_FullMethodName:     admins,
	machinev1.MachineService_RemoveNode_FullMethodName:     admins,
	machinev1.MachineService_Unlock_FullMethodName:         unlockers,
	machinev1.MachineService_Reset_FullMethodName:          admins,

	machinev1.MachineService_ConfirmConfig_FullMethodName: admins | signers,
	machinev1.MachineService_ConfigHistory_FullMethodName: viewers,

	inspectv1.InspectService_Processes_FullMethodName: viewers,
	inspectv1.InspectService_Mounts_FullMethodName:    viewers,
	inspectv1.InspectService_DiskUsage_FullMethodName: viewers,
	inspectv1.InspectService_Sockets_FullMethodName:   viewers,
	inspectv1.InspectService_Routes_FullMethodName:    viewers,
	inspectv1.InspectService_Graph_FullMethodName:     viewers,
	inspectv1.InspectService_ListFiles_FullMethodName: admins,
	inspectv1.InspectService_ReadFile_FullMethodName:  admins,
	inspectv1.InspectService_Capture_FullMethodName:   admins,

	containersv1.ContainerService_RemoveImage_FullMethodName:    admins,
	containersv1.ContainerService_ListContainers_FullMethodName: viewers,
	containersv1.ContainerService_ContainerLogs_FullMethodName:  admins,
	containersv1.ContainerService_Debug_FullMethodName:          admins,

	doctorv1.DoctorService_Examine_FullMethodName: viewers,
	doctorv1.DoctorService_Probe_FullMethodName:   viewers,

	statsv1.StatsService_Sample_FullMethodName: viewers,

	accessv1.AccessService_AuditLog_FullMethodName:             admins,
	accessv1.AccessService_KubernetesCredential_FullMethodName: viewers,
	accessv1.AccessService_ServerCertificate_FullMethodName:    people,

	healthv1.Health_Check_FullMethodName: people,
	healthv1.Health_List_FullMethodName:  people,
	healthv1.Health_Watch_FullMethodName: people,

	reflectionv1.ServerReflection_ServerReflectionInfo_FullMethodName:      people,
	reflectionv1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: people,

	upgradev1.UpgradeService_Slots_FullMethodName:    viewers | claimants,
	upgradev1.UpgradeService_Stage_FullMethodName:    admins | claimants,
	upgradev1.UpgradeService_Activate_FullMethodName: admins | claimants,

	rolloutv1.RolloutService_Survey_FullMethodName:   viewers,
	rolloutv1.RolloutService_Hold_FullMethodName:     admins | signers,
	rolloutv1.RolloutService_Release_FullMethodName:  admins | signers,
	rolloutv1.RolloutService_Snapshot_FullMethodName: admins,
	rolloutv1.RolloutService_HandOver_FullMethodName: admins | signers,
	rolloutv1.RolloutService_Drain_FullMethodName:    admins,
	rolloutv1.RolloutService_Uncordon_FullMethodName: admins,

	recoveryv1.RecoveryService_ListBackups_FullMethodName: people,
	recoveryv1.RecoveryService_Backup_FullMethodName:      admins | archivists,
	recoveryv1.RecoveryService_Download_FullMethodName:    admins | archivists,
	recoveryv1.RecoveryService_Data_FullMethodName:        admins,
	recoveryv1.RecoveryService_Seed_FullMethodName:        admins,
	recoveryv1.RecoveryService_Holdouts_FullMethodName:    admins,
	recoveryv1.RecoveryService_Reencrypt_FullMethodName:   admins,
	recoveryv1.RecoveryService_ForgetCAs_FullMethodName:   admins,

	clusterv1.ClusterService_Describe_FullMethodName:    visitors,
	clusterv1.ClusterService_Admit_FullMethodName:       candidates,
	clusterv1.ClusterService_AddLearner_FullMethodName:  members,
	clusterv1.ClusterService_SignKubelet_FullMethodName: members,

	tunnelv1.TunnelService_Connect_FullMethodName: members,
	// A control plane cannot be pinned before it reaches etcd, which asks for a certificate of its own.
	tunnelv1.TunnelService_Etcd_FullMethodName:  candidates,
	tunnelv1.TunnelService_Relay_FullMethodName: people,
}
