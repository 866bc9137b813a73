# A Ray cluster on AWS that starts GPU workers when a job asks for them, and ends them when idle.
#   ray get-auth-token --generate
#   RAY_AUTH_MODE=token ray up cluster/aws.yaml
#   RAY_AUTH_MODE=token ray dashboard cluster/aws.yaml    # forwards port 8265, for `ray job submit`
# Replace what is in capitals. The instance profile must read and write your bucket.
cluster_name: dossel
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2  # beside the Landsat and Sentinel-2 archives
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/dossel:0.1.0
  container_name: dossel
  run_options:
    - --ulimit nofile=65536:65536
    - --env MLFLOW_TRACKING_URI=http://MLFLOW_HOST:5000

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:  # runs each job's driver, which stitches the maps and writes them from its disk
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      IamInstanceProfile: {Name: INSTANCE_PROFILE}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g6.4xlarge
      IamInstanceProfile: {Name: INSTANCE_PROFILE}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}

# The image has all that is needed. Ray's default commands would install another Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
