// Package layout names the paths, partitions and signals that the image, init,
// machined and the local providers have to agree on. It imports nothing, so
// that init stays small.
package layout

// GPT partition names, in disk order.
const (
	PartitionEFI   = "EFI"
	PartitionRootA = "ROOT-A"
	PartitionRootB = "ROOT-B"
	PartitionMeta  = "META"
	PartitionState = "STATE"
	PartitionEtcd  = "ETCD"
	PartitionData  = "DATA"
)

// Mount points of the writable partitions.
const (
	MetaDir  = "/system/meta"
	StateDir = "/system/state"
	EtcdDir  = "/system/etcd"
	DataDir  = "/var"
)

// ResetFile holds the ID of the boot in which a reset was asked for. Any later
// boot wipes STATE, ETCD and DATA before it uses them, and then removes the file.
const ResetFile = MetaDir + "/reset"

// Programs and data in the read-only root.
const (
	Init     = "/usr/bin/init"
	Machined = "/usr/bin/machined"
	Kube     = "/usr/bin/kube"
	// Deploy is what "kube deploy" turns into.
	Deploy = "/usr/lib/keelson/deploy"
	// CNIPluginDir holds the built-in plugins. /opt/cni/bin is left to users.
	CNIPluginDir = "/usr/lib/cni"
	// SystemImageFile is an OCI archive that holds SystemImage.
	SystemImageFile = "/usr/share/keelson/system-image.tar"
)

// SystemImage is the sandbox image, and the image of every built-in pod. Its
// name never changes and can never resolve, so nodes of different versions run
// the same manifests and nothing is pulled.
const SystemImage = "keelson.invalid/system:node"

// Paths that last for one boot.
const (
	RunDir = "/run/keelson"
	// EtcDir holds the files that /etc links to: hostname, hosts, machine-id
	// and resolv.conf.
	EtcDir = RunDir + "/etc"
	// BootDiskFile holds the kernel's name of the disk that the root is on, such as "vda".
	// It is empty on a node that runs from a medium.
	BootDiskFile = RunDir + "/boot-disk"
	// PowerFile exists once init has begun to shut down. It holds PowerOff or PowerReboot.
	PowerFile = RunDir + "/power"
	// SeedDir holds the seed files under the namespace provider.
	SeedDir = RunDir + "/seed"
)

// Contents of PowerFile.
const (
	PowerOff    = "poweroff"
	PowerReboot = "reboot"
)

// Seed files are what a host hands to a blank node. QEMU passes each as the
// fw_cfg item SeedFirmwarePrefix+name. All are optional.
const (
	SeedFirmwarePrefix = "opt/keelson/"
	SeedClaimCode      = "claim-code"
	SeedBundle         = "bundle"
	// SeedNameserver holds one address, for platforms without DHCP.
	SeedNameserver = "nameserver"
	// SeedCard names a link that a node in namespaces takes for its network card.
	SeedCard = "card"
)

// PlatformEnv is set to PlatformNamespace for an init that runs in Linux
// namespaces and so owns no hardware. machined inherits it.
const (
	PlatformEnv       = "KEELSON_PLATFORM"
	PlatformNamespace = "namespace"
)

// ExitReboot is how an init in namespaces asks its provider to start it again.
// It exits with 0 to stay off.
const ExitReboot = 75

// What init and machined tell each other about the image. All last for one boot.
const (
	// BootSlotFile holds PartitionRootA or PartitionRootB, a space, and the root hash in hex.
	BootSlotFile = RunDir + "/boot-slot"
	// TrialFile is made by init for an image on trial, and removed by machined
	// once it has marked the image good.
	TrialFile = RunDir + "/trial"
	// TrialWaitsFile is where machined keeps saying what the trial waits for.
	TrialWaitsFile = RunDir + "/trial-waits"
	// MemoryLogDir holds NAME.log for each log that has not reached DATA.
	MemoryLogDir = RunDir + "/logs"
)

// TrialLogDir holds the logs of an image on trial. They join the others if it
// passes, and stay here until the next trial if it fails.
const TrialLogDir = DataDir + "/log/keelson/trial"
