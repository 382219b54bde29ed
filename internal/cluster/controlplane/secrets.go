package controlplane

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/keelson-os/keelson/internal/cluster/pki"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

const apiServerConfigV1 = "apiserver.config.k8s.io/v1"

// secretFiles are the paths of the keys that come straight from the config.
type secretFiles struct {
	signingCA, signingKey, tokenKey, tokenKeys, encryption string
	// stamp changes with any of them, and with the CAs.
	stamp string
}

func writeSecrets(owner pki.Owner, cfg *document.Config) (secretFiles, error) {
	keys := cfg.Secrets.ControlPlane
	encryption, err := json.Marshal(encryptionConfig(keys.EncryptionKeys))
	first, _ := pem.Decode([]byte(cfg.Trust.KubernetesCA))
	if first == nil {
		return secretFiles{}, errors.New("the trust document holds no Kubernetes CA")
	}
	digest := sha256.New()
	digest.Write([]byte(cfg.Trust.KubernetesCA + cfg.Trust.FrontProxyCA + cfg.Trust.EtcdCA))
	write := func(name, content string) string {
		digest.Write([]byte(content))
		path, errWrite := owner.Write(name, []byte(content))
		err = errors.Join(err, errWrite)
		return path
	}
	files := secretFiles{
		signingCA:  write("signing-ca.pem", string(pem.EncodeToMemory(first))),
		signingKey: write("signing-ca.key", keys.KubernetesCAKey),
		tokenKey:   write("token-signing.key", keys.ServiceAccountKeys[0]),
		tokenKeys:  write("token-verifying.key", strings.Join(keys.ServiceAccountKeys, "\n")),
		encryption: write("encryption.json", string(encryption)),
	}
	files.stamp = hex.EncodeToString(digest.Sum(nil)[:8])
	return files, err
}

func encryptionConfig(keys []document.EncryptionKey) apiserverv1.EncryptionConfiguration {
	var box apiserverv1.SecretboxConfiguration
	for _, key := range keys {
		box.Keys = append(box.Keys, apiserverv1.Key{Name: key.Name, Secret: base64.StdEncoding.EncodeToString(key.Key)})
	}
	return apiserverv1.EncryptionConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiServerConfigV1, Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{
			Resources: []string{"secrets"},
			Providers: []apiserverv1.ProviderConfiguration{{Secretbox: &box}},
		}},
	}
}
