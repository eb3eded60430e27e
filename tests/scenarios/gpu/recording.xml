<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">
<!-- Made up, in the layout of `nvidia-smi -q -x`, and with only what the simulator reads. -->
<nvidia_smi_log>
  <driver_version>575.57.08</driver_version>
  <cuda_version>12.9</cuda_version>
  <attached_gpus>2</attached_gpus>
  <gpu id="00000009:1B:00.0">
    <product_name>NVIDIA GB200</product_name>
    <product_architecture>Blackwell</product_architecture>
    <persistence_mode>Disabled</persistence_mode>
    <mig_mode><current_mig>Disabled</current_mig></mig_mode>
    <uuid>GPU-f1c71005-0000-4000-8000-000000000000</uuid>
    <gpu_recovery_action>None</gpu_recovery_action>
    <pci>
      <pci_bus>1B</pci_bus><pci_device>00</pci_device><pci_domain>0009</pci_domain>
      <pci_device_id>294110DE</pci_device_id>
      <pci_gpu_link_info>
        <pcie_gen><max_link_gen>5</max_link_gen><current_link_gen>5</current_link_gen></pcie_gen>
        <link_widths><max_link_width>16x</max_link_width><current_link_width>16x</current_link_width></link_widths>
      </pci_gpu_link_info>
      <replay_counter>12</replay_counter>
    </pci>
    <clocks_event_reasons>
      <clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
      <clocks_event_reason_hw_thermal_slowdown>Not Active</clocks_event_reason_hw_thermal_slowdown>
    </clocks_event_reasons>
    <fb_memory_usage><total>180000 MiB</total><reserved>700 MiB</reserved></fb_memory_usage>
    <compute_mode>Default</compute_mode>
    <ecc_errors>
      <volatile><dram_correctable>0</dram_correctable><dram_uncorrectable>0</dram_uncorrectable></volatile>
      <aggregate>
        <sram_correctable>2</sram_correctable><dram_correctable>5</dram_correctable>
        <sram_threshold_exceeded>N/A</sram_threshold_exceeded>
      </aggregate>
    </ecc_errors>
    <remapped_rows><remapped_row_unc>0</remapped_row_unc><remapped_row_failure>No</remapped_row_failure></remapped_rows>
    <temperature><gpu_temp>51 C</gpu_temp><memory_temp>N/A</memory_temp></temperature>
    <gpu_power_readings>
      <instant_power_draw>150.25 W</instant_power_draw><current_power_limit>1100.00 W</current_power_limit>
    </gpu_power_readings>
    <clocks><graphics_clock>120 MHz</graphics_clock><sm_clock>120 MHz</sm_clock><mem_clock>4000 MHz</mem_clock></clocks>
    <fabric><state>Completed</state><status>Success</status></fabric>
  </gpu>
  <gpu id="0000000A:1B:00.0">
    <product_name>NVIDIA GB200</product_name>
    <product_architecture>Blackwell</product_architecture>
    <persistence_mode>Disabled</persistence_mode>
    <mig_mode><current_mig>Disabled</current_mig></mig_mode>
    <uuid>GPU-f1c71005-0000-4000-8000-000000000001</uuid>
    <gpu_recovery_action>None</gpu_recovery_action>
    <pci>
      <pci_bus>1B</pci_bus><pci_device>00</pci_device><pci_domain>000A</pci_domain>
      <pci_device_id>294110DE</pci_device_id>
      <pci_gpu_link_info>
        <pcie_gen><max_link_gen>5</max_link_gen><current_link_gen>5</current_link_gen></pcie_gen>
        <link_widths><max_link_width>16x</max_link_width><current_link_width>16x</current_link_width></link_widths>
      </pci_gpu_link_info>
      <replay_counter>13</replay_counter>
    </pci>
    <clocks_event_reasons>
      <clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
      <clocks_event_reason_hw_thermal_slowdown>Not Active</clocks_event_reason_hw_thermal_slowdown>
    </clocks_event_reasons>
    <fb_memory_usage><total>180000 MiB</total><reserved>700 MiB</reserved></fb_memory_usage>
    <compute_mode>Default</compute_mode>
    <ecc_errors>
      <volatile><dram_correctable>0</dram_correctable><dram_uncorrectable>0</dram_uncorrectable></volatile>
      <aggregate>
        <sram_correctable>2</sram_correctable><dram_correctable>6</dram_correctable>
        <sram_threshold_exceeded>N/A</sram_threshold_exceeded>
      </aggregate>
    </ecc_errors>
    <remapped_rows><remapped_row_unc>0</remapped_row_unc><remapped_row_failure>No</remapped_row_failure></remapped_rows>
    <temperature><gpu_temp>52 C</gpu_temp><memory_temp>N/A</memory_temp></temperature>
    <gpu_power_readings>
      <instant_power_draw>150.25 W</instant_power_draw><current_power_limit>1100.00 W</current_power_limit>
    </gpu_power_readings>
    <clocks><graphics_clock>120 MHz</graphics_clock><sm_clock>120 MHz</sm_clock><mem_clock>4000 MHz</mem_clock></clocks>
    <fabric><state>Completed</state><status>Success</status></fabric>
  </gpu>
</nvidia_smi_log>
