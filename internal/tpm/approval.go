package tpm

import (
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"slices"

	"github.com/google/go-tpm/tpm2"
)

const (
	secureBootPCR = 7
	imagePCR      = 11
)

// Section is a part of a UKI.
type Section struct {
	Name string
	Data []byte
}

// Approval is the builder's word for one UKI, as two of its sections hold it.
type Approval struct{ PublicKey, Signature []byte }

// signatures is the form in which systemd keeps them.
type signatures struct {
	SHA256 []signature `json:"sha256"`
}

type signature struct {
	PCRs        []int  `json:"pcrs"`
	Fingerprint string `json:"pkfp"`
	Policy      string `json:"pol"`
	Signature   []byte `json:"sig"`
}

// measured are the sections that the stub measures, in its order.
var measured = []string{".linux", ".osrel", ".cmdline", ".initrd", ".splash", ".dtb", ".pcrpkey"}

// Approve returns the two sections to add to a UKI that has these.
func Approve(key *rsa.PrivateKey, sections []Section) ([]Section, error) {
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return nil, err
	}
	public := Section{".pcrpkey", pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})}
	var value [sha256.Size]byte
	for _, digest := range measurements(append(slices.Clone(sections), public)) {
		value = sha256.Sum256(slices.Concat(value[:], digest))
	}
	policy, err := tpm2.NewPolicyCalculator(tpm2.TPMAlgSHA256)
	if err == nil {
		err = pcrIs(imagePCR, value[:]).Update(policy)
	}
	if err != nil {
		return nil, err
	}
	signed, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, hash(policy.Hash().Digest))
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(signatures{[]signature{{
		PCRs: []int{imagePCR}, Fingerprint: hex.EncodeToString(hash(x509.MarshalPKCS1PublicKey(&key.PublicKey))),
		Policy: hex.EncodeToString(policy.Hash().Digest), Signature: signed,
	}}})
	return []Section{public, {".pcrsig", data}}, err
}

func measurements(sections []Section) (digests [][]byte) {
	for _, name := range measured {
		if i := slices.IndexFunc(sections, func(s Section) bool { return s.Name == name }); i >= 0 {
			digests = append(digests, hash([]byte(name+"\x00")), hash(sections[i].Data))
		}
	}
	return digests
}

func hash(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}

func selection(pcr uint) tpm2.TPMLPCRSelection {
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(pcr)}}}
}

func pcrIs(pcr uint, value []byte) tpm2.PolicyPCR {
	return tpm2.PolicyPCR{Pcrs: selection(pcr), PcrDigest: tpm2.TPM2BDigest{Buffer: hash(value)}}
}

var errApproval = errors.New("the image has no signed measurement")

// key returns the builder's key as the TPM takes it.
func (a Approval) key() (tpm2.TPMTPublic, error) {
	block, _ := pem.Decode(a.PublicKey)
	if block == nil {
		return tpm2.TPMTPublic{}, errApproval
	}
	parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
	key, ok := parsed.(*rsa.PublicKey)
	if !ok {
		return tpm2.TPMTPublic{}, errApproval
	}
	// An exponent of zero stands for 65537. Some TPMs take no other way to say it.
	return tpm2.TPMTPublic{
		Type: tpm2.TPMAlgRSA, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{SignEncrypt: true, Decrypt: true, UserWithAuth: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgRSA, &tpm2.TPMSRSAParms{KeyBits: tpm2.TPMKeyBits(key.N.BitLen())}),
		Unique:           tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: key.N.Bytes()}),
	}, nil
}

func (a Approval) signed() (policy []byte, signed tpm2.TPMTSignature, err error) {
	var all signatures
	if json.Unmarshal(a.Signature, &all) != nil || len(all.SHA256) == 0 {
		return nil, signed, errApproval
	}
	policy, err = hex.DecodeString(all.SHA256[0].Policy)
	rsassa := &tpm2.TPMSSignatureRSA{Hash: tpm2.TPMAlgSHA256, Sig: tpm2.TPM2BPublicKeyRSA{Buffer: all.SHA256[0].Signature}}
	return policy, tpm2.TPMTSignature{SigAlg: tpm2.TPMAlgRSASSA, Signature: tpm2.NewTPMUSignature(tpm2.TPMAlgRSASSA, rsassa)}, err
}
