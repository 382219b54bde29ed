package long

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/test/harness"
)

// TestUpgradePowerCuts cuts the power 40 times, on two machines. A pass has one
// cut for each step: that of seed 0 as the step begins, and the others at a
// random moment within it. Moments drawn from the whole upgrade at once would
// nearly all fall into the transfer and the reboot.
func TestUpgradePowerCuts(t *testing.T) {
	t.Parallel()
	for half, seeds := range map[string][]uint64{"FirstHalf": {0, 1}, "SecondHalf": {2, 3}} {
		t.Run(half, func(t *testing.T) {
			t.Parallel()
			images := []harness.Image{harness.GoodImage(t, "v0.2.0"), harness.GoodImage(t, "v0.3.0"), harness.GoodImage(t, "v0.4.0")}
			c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})
			writer := c.StartEtcdWriter("before", "etcd1")
			writer.Stop()
			u := &upgrades{images: images, lengths: timeSteps(c, images[0]), running: images[0]}
			for _, seed := range seeds {
				name := fmt.Sprintf("RandomMoments%d", seed)
				if seed == 0 {
					name = "EachStep"
				}
				c.Run(t, name, func(t *testing.T, c *harness.Cluster) { u.pass(t, c, seed) })
			}
			writer.Verify()
		})
	}
}

// timeSteps upgrades undisturbed, and returns how long each step took.
func timeSteps(c *harness.Cluster, image harness.Image) map[string]time.Duration {
	steps := c.FollowSteps("etcd1")
	defer steps.Stop()
	c.Osctl(c.UpgradeArgs(image.File)...)
	lengths, end := map[string]time.Duration{}, time.Now()
	for _, step := range slices.Backward(steps.Seen(harness.UpgradeSteps...)) {
		lengths[step.Name] += end.Sub(step.At)
		end = step.At
	}
	if len(lengths) != len(harness.UpgradeSteps) {
		c.Must(fmt.Errorf("the steps were %v; want %v", lengths, harness.UpgradeSteps))
	}
	return lengths
}

// upgrades keeps one node upgrading. After a cut it goes on with the same
// upgrade, as a person would, so one transfer serves many cuts.
type upgrades struct {
	images  []harness.Image
	lengths map[string]time.Duration
	// target is zero between upgrades, and previous until the second has ended.
	previous, running, target harness.Image
}

func (u *upgrades) pass(t *testing.T, c *harness.Cluster, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	for _, step := range harness.UpgradeSteps {
		var delay time.Duration
		if seed != 0 {
			delay = time.Duration(random.Float64() * float64(u.lengths[step]))
		}
		// An upgrade that goes on after a cut may be past the step, and then ends. The next has them all.
		if u.cut(t, c, step, delay) {
			continue
		}
		if !u.cut(t, c, step, delay) {
			t.Fatalf("a whole upgrade passed without the step %s", step)
		}
	}
	if u.target != (harness.Image{}) {
		c.Upgrade(u.target)
		u.finish()
	}
}

// cut runs the upgrade until delay into a step. It reports false if the upgrade ended without that step.
func (u *upgrades) cut(t *testing.T, c *harness.Cluster, step string, delay time.Duration) bool {
	if u.target == (harness.Image{}) {
		u.target = u.choose(step)
	}
	steps := c.FollowSteps("etcd1")
	defer steps.Stop()
	rollout := c.Start(c.UpgradeArgs(u.target.File)...)
	awaited := []string{step}
	if index := slices.Index(harness.UpgradeSteps, step); delay > 0 && index <= slices.Index(harness.UpgradeSteps, harness.StepStaged) {
		// A random moment need not cost another transfer if the last cut came late.
		awaited = harness.UpgradeSteps[index:]
	}
	begun, ok := steps.TryAwait(rollout, awaited...)
	if !ok {
		c.CheckVersion(u.target.Version)
		u.finish()
		return false
	}
	time.Sleep(time.Until(begun.At.Add(delay)))
	c.CutNow("etcd1")
	rollout.Kill()
	seen := steps.Seen(harness.UpgradeSteps...)

	c.PowerOn("etcd1")
	c.WaitReady()
	version := c.Status("etcd1").Version
	t.Logf("%s to %s, cut %v after %s began, in %s: it runs %s",
		u.running.Version, u.target.Version, delay.Round(time.Millisecond), begun.Name, seen[len(seen)-1].Name, version)
	if version == u.target.Version {
		// All that is left is to record the image, and to give up the killed rollout's lock.
		c.Upgrade(u.target)
		u.finish()
	} else {
		c.CheckVersion(u.running.Version)
	}
	return true
}

// choose picks an image that has to be sent, unless the step comes after the sending.
func (u *upgrades) choose(step string) harness.Image {
	late := slices.Index(harness.UpgradeSteps, step) >= slices.Index(harness.UpgradeSteps, harness.StepAddEntry)
	if late && u.previous != (harness.Image{}) {
		return u.previous
	}
	return u.images[slices.IndexFunc(u.images, func(image harness.Image) bool { return image != u.running && image != u.previous })]
}

func (u *upgrades) finish() {
	u.previous, u.running, u.target = u.running, u.target, harness.Image{}
}
