# Makes node-problem-detector set the condition WrongArithmetic on a node that computes wrongly.
#
# Mount this ConfigMap at /custom-config in its DaemonSet, and add the argument
#   --config.custom-plugin-monitor=/custom-config/truegemm.json
# Its container needs truegemm installed under /opt/truegemm, and no limit on CPUs. To see every GPU
# without reserving it, give it NVIDIA's runtime and NVIDIA_VISIBLE_DEVICES=all.
apiVersion: v1
kind: ConfigMap
metadata:
  name: truegemm-health
  namespace: kube-system
data:
  truegemm.json: |
    {
      "plugin": "custom",
      "pluginConfig": {
        "invoke_interval": "1h",
        "timeout": "30s",
        "max_output_length": 200,
        "concurrency": 1
      },
      "source": "truegemm",
      "conditions": [
        {
          "type": "WrongArithmetic",
          "reason": "ArithmeticIsRight",
          "message": "every core and GPU gives correct results"
        }
      ],
      "rules": [
        {
          "type": "permanent",
          "condition": "WrongArithmetic",
          "reason": "TruegemmFoundAWrongResult",
          "path": "/opt/truegemm/bin/truegemm",
          "args": ["doctor", "--health"],
          "timeout": "30s"
        }
      ]
    }
