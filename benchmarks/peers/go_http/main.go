// Select in Go's net/http, by one Beta draw for each of four arms. It gives no probability.
//
//	go_http ADDRESS
package main

import (
	"encoding/json/v2"
	"log"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"uuid"
)

type arm struct {
	name           string
	clicks, misses float64
}

var experiments = map[string][]arm{
	"slot-0": {{"model-0", 10, 990}, {"model-1", 9, 991}, {"model-2", 12, 988}, {"model-3", 11, 989}},
}

type request struct {
	Experiment string `json:"experiment"`
}

type decision struct {
	DecisionID string `json:"decision_id"`
	Experiment string `json:"experiment"`
	Arm        string `json:"arm"`
}

// gamma draws by the method of Marsaglia and Tsang (2000), for a shape of at least 1.
func gamma(shape float64) float64 {
	d := shape - 1.0/3
	c := 1 / math.Sqrt(9*d)
	for {
		x := rand.NormFloat64()
		v := 1 + c*x
		v = v * v * v
		u := rand.Float64()
		if v > 0 && (u < 1-0.0331*x*x*x*x || math.Log(u) < x*x/2+d*(1-v+math.Log(v))) {
			return d * v
		}
	}
}

func choose(arms []arm) (best string) {
	highest := -1.0
	for _, each := range arms {
		clicks := gamma(1 + each.clicks)
		if rate := clicks / (clicks + gamma(1+each.misses)); rate > highest {
			best, highest = each.name, rate
		}
	}
	return best
}

func selectArm(w http.ResponseWriter, r *http.Request) {
	var asked request
	if err := json.UnmarshalRead(r.Body, &asked); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	arms, known := experiments[asked.Experiment]
	if !known {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	reply := decision{uuid.New().String(), asked.Experiment, choose(arms)}
	if err := json.MarshalWrite(w, reply); err != nil {
		log.Print(err)
	}
}

func main() {
	http.HandleFunc("POST /v1/select", selectArm)
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
