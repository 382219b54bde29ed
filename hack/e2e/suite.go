// Package e2e pins upstream's end-to-end suite and the programs in its test images.
package e2e

import _ "k8s.io/kubernetes/test/e2e" // Its test binary is the suite.
