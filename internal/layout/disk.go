package layout

// The partitions that a disk starts with. Their sizes are final, as an upgrade
// cannot move a partition. machined adds the writable ones on the first boot.
const (
	EFISize  = 256 << 20
	SlotSize = 768 << 20

	EFIType  = "c12a7328-f81f-11d2-ba4b-00a0c93ec93b"
	RootType = "4f68bce3-e8cd-4db1-96e7-fbcaf984b709"
)

// The boot loader on the EFI partition.
const (
	LoaderFile     = "EFI/BOOT/BOOTX64.EFI"
	LoaderConfFile = "loader/loader.conf"
	// LoaderConf names no default entry: systemd-boot would choose it even after
	// its last failed attempt. The editor would let anyone change the root hash.
	LoaderConf = "timeout 0\neditor no\n"
)

// What the UKI's stub has added to the initramfs, as init shows it.
const (
	StubDir          = RunDir + "/stub"
	StubPCRKey       = "tpm2-pcr-public-key.pem"
	StubPCRSignature = "tpm2-pcr-signature.json"
)

// VolumesDir holds the mount points of the extra disks.
const VolumesDir = DataDir + "/mnt"

// EnrolWhenAsked starts a medium's loader.conf. EnrolUnasked is as long, and so can take its place.
const (
	EnrolWhenAsked = "secure-boot-enroll manual\n"
	EnrolUnasked   = "secure-boot-enroll  force\n"
)

// A boot medium is an ISO. The UKI's stub reads the files beside it through the
// firmware, and adds them to the initramfs, so the kernel never needs the medium.
const (
	// MediumLabel is that of the ISO 9660 volume.
	MediumLabel = "KEELSON"

	// The stub sorts them into folders of StubDir by their endings.
	MediumRoot   = "sysext/root.raw"
	MediumUKI    = "sysext/uki.raw"
	MediumLoader = "sysext/loader.raw"
	MediumStamp  = "credentials/stamp.cred"

	// WipeEntry is the boot entry that erases an install.
	WipeEntry = "wipe.conf"
	// VerityDevice reads the running root, and checks every block.
	VerityDevice = "/dev/dm-0"
)
